{{- if .Values.injector.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "memslope.metadata" (list . "injector") | nindent 2 }}
spec:
  selector:
    {{- include "memslope.selector" (list . "injector") | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
{{- end }}
