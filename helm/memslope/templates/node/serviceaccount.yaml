{{- if .Values.node.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "memslope.metadata" (list . "node") | nindent 2 }}
{{- end }}
