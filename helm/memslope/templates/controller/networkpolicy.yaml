{{- if and (.Values.controller).enabled .Values.networkPolicy.enabled }}
{{ include "memslope.networkPolicy" (list . "controller") }}
{{- end }}
