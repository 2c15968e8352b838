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
  {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
