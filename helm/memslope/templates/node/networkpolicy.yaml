{{- if and .Values.node.enabled .Values.networkPolicy.enabled }}
{{ include "memslope.networkPolicy" (list . "node") }}
{{- end }}
