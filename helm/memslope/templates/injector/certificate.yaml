{{- if and .Values.injector.enabled .Values.injector.certManager.enabled }}
{{- $name := include "memslope.injector" . }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "memslope.metadata" (list . "injector") | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  commonName: {{ $name }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  {{- with .Values.injector.certManager.issuerRef }}
  issuerRef:
    {{- toYaml . | nindent 4 }}
  {{- else }}
  issuerRef:
    name: {{ $name }}
  # A self-signed certificate is its own authority. At a renewal, the API server trusts the new one a minute before
  # the injector has it, and pods created in that minute get no sidecar.
  duration: 87600h
  {{- end }}
{{- end }}
