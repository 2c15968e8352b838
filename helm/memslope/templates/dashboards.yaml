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
  {{- $settings := dict
    "near_limit" (include "memslope.seconds" .Values.prometheusRule.nearLimit)
    "imminent_limit" (include "memslope.seconds" .Values.prometheusRule.imminentLimit)
    "owner_labels" (include "memslope.by.owner" . | trimPrefix ", ")
  }}
  {{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
  {{- $board := $.Files.Get $path | mustFromJson }}
  {{- range $variable := $board.templating.list }}
  {{- if hasKey $settings .name }}{{ $_ := set $variable "query" (get $settings .name) }}{{ end }}
  {{- end }}
  {{ base $path }}: |
    {{- toPrettyJson $board | nindent 4 }}
  {{- end }}
{{- end }}
