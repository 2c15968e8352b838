{{- if and (.Values.controller).enabled (include "memslope.wants" (list . "PodMonitor")) }}
{{ include "memslope.podMonitor.own" (list . "controller") }}
{{- end }}
