{{- if and .Values.injector.enabled (include "memslope.wants" (list . "PodMonitor")) }}
{{ include "memslope.podMonitor.own" (list . "injector") }}
{{- end }}
