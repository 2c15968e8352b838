{{- if (.Values.controller).enabled }}
# The chart creates the Lease, so that `helm uninstall` deletes it.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "memslope.metadata" (list . "controller") | nindent 2 }}
{{- end }}
