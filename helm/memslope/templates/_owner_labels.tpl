{{/*
The value ownerLabels as a YAML map, from the name of a series' label to the pod label that gives its value.
A name that memslope, Prometheus or Alertmanager uses itself gets the prefix `label_`, as in kube-state-metrics.
*/}}
{{- define "memslope.ownerLabels" -}}
{{- $taken := splitList " " (print
  "action alertname alertgroup alertstate basis cause certain cluster code_location collector container counter doubt endpoint "
  "evidence explanation framework from_kubelet gpu group growth holder instance job kind le level likely location may_be_load model namespace "
  "next_step node outcome pattern pid pod pod_namespace pods process project_id quota rank reason resource role scaled severity since source state uid uuid "
  "version workload workload_kind"
) -}}
{{- $names := dict -}}
{{- range .Values.ownerLabels -}}
{{- $name := regexReplaceAll "[^A-Za-z0-9_]" . "_" -}}
{{- if or (has $name $taken) (regexMatch "^[0-9]" $name) }}{{ $name = print "label_" $name }}{{ end -}}
{{- if hasKey $names $name }}{{ fail (printf "ownerLabels: %s and %s would both become the label %s" (get $names $name) . $name) }}{{ end -}}
{{- $_ := set $names $name . -}}
{{- end -}}
{{- toYaml $names -}}
{{- end -}}

{{/* The same as the value of MEMSLOPE_OWNER_LABEL. An older image ignores that, but would refuse an unknown flag. */}}
{{- define "memslope.ownerLabels.variable" -}}
{{- $pairs := list -}}
{{- range $name, $key := include "memslope.ownerLabels" . | fromYaml }}{{ $pairs = append $pairs (print $name "=" $key) }}{{ end -}}
{{- join " " $pairs -}}
{{- end -}}
