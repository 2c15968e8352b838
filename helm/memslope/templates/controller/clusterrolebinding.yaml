{{- if and (.Values.controller).enabled (not (.Values.controller).namespaces) }}
{{ include "memslope.binding" (list . "controller" "ClusterRole") }}
{{- end }}
