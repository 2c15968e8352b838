{{- if .Values.node.enabled }}
{{ include "memslope.binding" (list . "node" "ClusterRole") }}
{{- end }}
