{{- if and .Values.node.enabled (include "memslope.wants" (list . "PodMonitor")) }}
{{ include "memslope.podMonitor.own" (list . "node") }}
{{- end }}
