{{- if and .Values.injector.enabled (or .Values.imagePullSecrets (not .Values.injector.certManager.enabled)) }}
{{ include "memslope.binding" (list . "injector" "ClusterRole") }}
{{- end }}
