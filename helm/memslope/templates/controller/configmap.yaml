{{- if (.Values.controller).enabled }}
# The controller records its evictions here. The chart sets no data, so an upgrade keeps them.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "memslope.metadata" (list . "controller") | nindent 2 }}
{{- end }}
