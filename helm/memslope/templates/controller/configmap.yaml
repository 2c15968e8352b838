{{- if (.Values.controller).enabled }}
# The controller keeps its evictions here. The chart states no data, so an upgrade leaves them.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "memslope.metadata" (list . "controller") | nindent 2 }}
{{- end }}
