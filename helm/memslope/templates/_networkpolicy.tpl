{{/* Allows ingress from Prometheus, and from the API server to the injector's webhook. Takes (list $ COMPONENT). */}}
{{- define "memslope.networkPolicy" -}}
{{- $policy := (first .).Values.networkPolicy -}}
{{- $sources := dict "metrics" $policy.metricsFrom -}}
{{- if eq (last .) "injector" }}{{ $_ := set $sources "webhook" $policy.webhookFrom }}{{ end -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "memslope.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "memslope.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $from := $sources }}
    - ports:
        - port: {{ $port }}
      {{- with $from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end -}}
