{{- if and .Values.injector.enabled (include "memslope.hasPodMonitor" .) }}
{{ include "memslope.podMonitor.own" (list . "injector") }}
{{- end }}
