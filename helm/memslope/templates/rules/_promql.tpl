{{/* The labels that identify a training job, one memory (host, /dev/shm, a GPU or the open descriptors) of a container, and a process. `cluster` may be absent. */}}
{{- define "memslope.by.job" }}cluster, namespace, workload, workload_kind{{ end }}
{{- define "memslope.by.memory" }}{{ include "memslope.by.job" . }}, pod, container, resource, gpu{{ end }}
{{- define "memslope.by.process" }}{{ include "memslope.by.memory" . }}, pid, process, rank, group{{ end }}

{{/* The right side of `and` or `unless`: the jobs for which an alert matching PATTERN is firing. Takes (list $ PATTERN). */}}
{{- define "memslope.firing" -}}
{{- $labels := include "memslope.by.job" . -}}
{{- if hasKey (first .).Values.prometheusRule.alertLabels "cluster" }}{{ $labels = trimPrefix "cluster, " $labels }}{{ end -}}
on ({{ $labels }}) ALERTS{alertname=~"{{ last . }}", alertstate="firing"}
{{- end -}}

{{/* A PromQL filter that keeps the series of those jobs. */}}
{{- define "memslope.whileFiring" }}and {{ include "memslope.firing" . }}{{ end }}

{{/* The deaths of the last MINUTES. A sidecar may export one for a single scrape, or for days. Takes (list MATCHERS MINUTES). */}}
{{- define "memslope.deaths" -}}
last_over_time(memslope_container_death_timestamp_seconds{ {{- first . }}, action!="ignore"}[{{ last . }}m]) > time() - {{ last . }} * 60
{{- end -}}

{{/* Converts a duration with one unit, such as 4h, to seconds. */}}
{{- define "memslope.seconds" -}}
{{- mul (regexFind "^[0-9]+" .) (get (dict "s" 1 "m" 60 "h" 3600 "d" 86400) (regexFind "[a-z]$" .)) -}}
{{- end -}}
