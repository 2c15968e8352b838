{{- if and .Values.injector.enabled (not .Values.injector.certManager.enabled) }}
# The injector fills it, so that every rendering of the chart is the same.
apiVersion: v1
kind: Secret
metadata:
  {{- include "memslope.metadata" (list . "injector") | nindent 2 }}
type: Opaque
{{- end }}
