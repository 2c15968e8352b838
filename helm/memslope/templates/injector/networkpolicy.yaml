{{- if and .Values.injector.enabled .Values.networkPolicy.enabled }}
{{ include "memslope.networkPolicy" (list . "injector") }}
{{- end }}
