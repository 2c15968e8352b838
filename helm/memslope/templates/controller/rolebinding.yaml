{{- if (.Values.controller).enabled }}
{{ include "memslope.binding" (list . "controller" "Role") }}
{{- end }}
