{{- if .Values.injector.enabled }}
{{ include "memslope.binding" (list . "injector" "ClusterRole") }}
{{- end }}
