{{- if and .Values.injector.enabled (not .Values.injector.certManager.enabled) }}
# The injector writes its certificate here at run time, so that every rendering of the chart is the same.
apiVersion: v1
kind: Secret
metadata:
  {{- include "memslope.metadata" (list . "injector") | nindent 2 }}
type: Opaque
{{- end }}
