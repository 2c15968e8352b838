{{/* The labels that name a training job, and those that name one of its memories. `cluster` may be absent. */}}
{{- define "memslope.by.job" }}cluster, namespace, workload, workload_kind{{ end }}
{{- define "memslope.by.memory" }}{{ include "memslope.by.job" . }}, pod, container, resource, gpu{{ end }}

{{/* Keeps what is about a job for which these alerts fire. Takes (list $ PATTERN). */}}
{{- define "memslope.whileFiring" -}}
{{- $labels := include "memslope.by.job" . -}}
{{- if hasKey (first .).Values.prometheusRule.alertLabels "cluster" }}{{ $labels = trimPrefix "cluster, " $labels }}{{ end -}}
and on ({{ $labels }}) ALERTS{alertname=~"{{ last . }}", alertstate="firing"}
{{- end -}}

{{- define "memslope.seconds" -}}
{{- mul (regexFind "^[0-9]+" .) (get (dict "s" 1 "m" 60 "h" 3600 "d" 86400) (regexFind "[a-z]$" .)) -}}
{{- end -}}
