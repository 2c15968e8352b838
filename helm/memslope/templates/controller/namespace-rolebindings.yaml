{{- if (.Values.controller).enabled }}
{{- range .Values.controller.namespaces }}
{{- $binding := include "memslope.binding" (list $ "controller" "ClusterRole") | fromYaml }}
{{- $_ := set $binding "kind" "RoleBinding" }}
{{- $_ := set $binding.metadata "namespace" . }}
{{- $_ := set $binding.metadata "name" (printf "%s-pods" $binding.metadata.name) }}
---
{{ toYaml $binding }}
{{- end }}
{{- end }}
