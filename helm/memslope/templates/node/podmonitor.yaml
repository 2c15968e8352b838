{{- if and .Values.node.enabled (include "memslope.hasPodMonitor" .) }}
{{ include "memslope.podMonitor.own" (list . "node") }}
{{- end }}
