{{- if (.Values.controller).enabled }}
# Made here so that it goes with the release.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "memslope.metadata" (list . "controller") | nindent 2 }}
{{- end }}
