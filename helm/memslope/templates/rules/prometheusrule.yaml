{{- if include "memslope.wants" (list . "PrometheusRule") }}
{{- $rule := .Values.prometheusRule }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "memslope.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $own := include "memslope.labels" (list . "rules") | fromYaml }}
    {{- merge (dict) ($rule.labels | default .Values.podMonitor.labels) $own | toYaml | nindent 4 }}
spec:
  groups:
    {{- include "memslope.rules.groups" . | trim | nindent 4 }}
{{- end }}
