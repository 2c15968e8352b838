{{- if .Values.injector.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "memslope.metadata" (list . "injector") | nindent 2 }}
{{- end }}
