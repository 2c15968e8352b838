{{- if (.Values.controller).enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "memslope.metadata" (list . "controller") | nindent 2 }}
{{- end }}
