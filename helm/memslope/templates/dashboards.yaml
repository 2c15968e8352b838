{{- if .Values.dashboards.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "memslope.fullname" . }}-dashboards
  namespace: {{ .Values.dashboards.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "memslope.labels" (list . "dashboards") | nindent 4 }}
    {{- range $key, $value := .Values.dashboards.labels }}
    {{ $key }}: {{ $value | quote }}
    {{- end }}
  {{- with .Values.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* The files hold the default thresholds, so that they can be imported by hand. Grafana needs colour steps in ascending order. */}}
  {{- $rule := .Values.prometheusRule }}
  {{- $near := include "memslope.seconds" $rule.nearLimit }}
  {{- (.Files.Glob "dashboards/*.json").AsConfig
    | replace "< 600 unless" (printf "< %s unless" (include "memslope.seconds" $rule.imminentLimit))
    | replace "within 10m of" (printf "within %s of" $rule.imminentLimit)
    | replace "\"value\": 86400\n" (printf "\"value\": %d\n" (max 86400 $near))
    | replace "\"value\": 14400\n" (printf "\"value\": %s\n" $near)
    | nindent 2 }}
{{- end }}
