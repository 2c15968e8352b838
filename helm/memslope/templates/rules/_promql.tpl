{{/* The labels that identify a training job, one memory (host, /dev/shm, a GPU or the open descriptors) of a container, and a process. `cluster` may be absent. */}}
{{- define "memslope.by.job" }}cluster, namespace, workload, workload_kind{{ end }}
{{- define "memslope.by.memory" }}{{ include "memslope.by.job" . }}, pod, container, resource, gpu{{ end }}
{{- define "memslope.by.process" }}{{ include "memslope.by.memory" . }}, pid, process, rank, group{{ end }}

{{/* The owner labels, each after a comma. */}}
{{- define "memslope.by.owner" }}{{ range $name, $_ := include "memslope.ownerLabels" . | fromYaml }}, {{ $name }}{{ end }}{{ end }}

{{/* The labels that match a job's series to its alerts. A `cluster` from alertLabels is only on the alerts. */}}
{{- define "memslope.by.alert" -}}
{{- include "memslope.by.job" . | trimPrefix (ternary "cluster, " "" (hasKey .Values.prometheusRule.alertLabels "cluster")) -}}
{{- end -}}

{{/* A PromQL filter that keeps the series of the jobs for which ALERT is firing. Takes (list $ ALERT). */}}
{{- define "memslope.whileFiring" -}}
and on ({{ include "memslope.by.alert" (first .) }}) ALERTS{alertname="{{ last . }}", alertstate="firing"}
{{- end -}}

{{/*
Adds the owner labels to an alert about a job. An alert that is pending or firing keeps those that it has, or a change of its
series' labels would resolve it and page again. A new one gets those of most of the series in its `ownerFrom`. Takes (list $ RULE).
*/}}
{{- define "memslope.withOwner" -}}
{{- $job := include "memslope.by.alert" (first .) -}}
{{- $owner := include "memslope.by.owner" (first .) -}}
(
{{- (last .).expr | nindent 2 }}
)
+ on ({{ $job }}) group_left ({{ trimPrefix ", " $owner }})
0 * topk by ({{ $job }}) (1, count by ({{ $job }}{{ $owner }}) (
  ALERTS{alertname="{{ (last .).alert }}"}
  {{- range (last .).ownerFrom }}
  or on ({{ $job }}) {{ . }}
  {{- end }}
))
{{- end -}}

{{/* The series of an exporter that is in another namespace than the pods that it tells of, under the namespace of those. */}}
{{- define "memslope.inPodNamespace" }}label_replace({{ . }}, "namespace", "$1", "pod_namespace", "(.*)"){{ end }}

{{/* Converts a duration with one unit, such as 4h, to seconds. */}}
{{- define "memslope.seconds" -}}
{{- mul (regexFind "^[0-9]+" .) (get (dict "s" 1 "m" 60 "h" 3600 "d" 86400) (regexFind "[a-z]$" .)) -}}
{{- end -}}

{{/*
A duration as a range, a second longer. Prometheus 2 includes a sample at the very start of a range and Prometheus 3 does not,
and a recorded series has one there whenever the range is a multiple of the rules' interval.
*/}}
{{- define "memslope.range" -}}
[{{ if hasSuffix "s" . }}{{ trimSuffix "s" . | add1 }}s{{ else }}{{ . }}1s{{ end }}]
{{- end -}}
