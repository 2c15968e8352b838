{{- $certManager := .Values.injector.certManager }}
{{- if and .Values.injector.enabled $certManager.enabled (not $certManager.issuerRef) }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "memslope.metadata" (list . "injector") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
