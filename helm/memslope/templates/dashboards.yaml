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
  {{- /* For sidecars that export no risk, the files hold the default thresholds, so that they can be imported by hand. */}}
  {{- $rule := .Values.prometheusRule }}
  {{- (.Files.Glob "dashboards/*.json").AsConfig
    | replace "< 600 unless" (printf "< %s unless" (include "memslope.seconds" $rule.imminentLimit))
    | replace "< 14400 and" (printf "< %s and" (include "memslope.seconds" $rule.nearLimit))
    | nindent 2 }}
{{- end }}
