{{- define "memslope.rules.leaks" -}}
{{- $rule := .Values.prometheusRule }}
{{- $job := include "memslope.by.job" . }}
{{- $memory := include "memslope.by.memory" . }}
{{- $near := include "memslope.seconds" $rule.nearLimit }}
{{- $imminent := include "memslope.seconds" $rule.imminentLimit }}
- record: workload:memslope_ignored:info
  expr: group by ({{ $job }}) (memslope_source_up{action="ignore"})

{{- /* Leaks without a forecast rank after all that have one, and among themselves by their rate. */}}
- record: container:memslope_leaking:seconds_to_limit
  expr: |-
    (
      min by ({{ $memory }}) (memslope_container_time_to_limit_seconds and memslope_container_leaking == 1)
      or
      1e12 - max by ({{ $memory }}) (memslope_container_slope_bytes_per_second and memslope_container_leaking == 1)
    )
    unless on ({{ $job }}) workload:memslope_ignored:info

{{- /* Growth that is not yet a leak is trusted for only as long again as it has lasted. */}}
- record: container:memslope_closing:seconds_to_limit
  expr: |-
    (
      {{- range $firing, $margin := list "" "1.5 * " }}
      {{- if $firing }}
      or
      {{- end }}
      (
        container:memslope_leaking:seconds_to_limit < {{ $margin }}{{ $imminent }}
        or
        min by ({{ $memory }}) (
          memslope_container_time_to_limit_seconds < {{ $margin }}{{ $imminent }}
          unless
          memslope_container_time_to_limit_seconds > {{ $margin }}(time() - memslope_container_growth_onset_timestamp_seconds)
        )
      )
      {{- if $firing }}
      {{ include "memslope.whileFiring" (list $ "Memslope(LimitImminent|StartsNearLimit)") }}
      {{- end }}
      {{- end }}
    )
    unless on ({{ $job }}) workload:memslope_ignored:info

{{- /* A job that loads its model cannot be told from one that leaks from the start, and must not page each time. */}}
- record: container:memslope_starting:seconds_to_limit
  expr: |-
    container:memslope_closing:seconds_to_limit unless container:memslope_leaking:seconds_to_limit
    and on ({{ $job }}, pod, container) time() - memslope_container_start_time_seconds < {{ include "memslope.seconds" $rule.startUp }}
- record: container:memslope_imminent:seconds_to_limit
  expr: container:memslope_closing:seconds_to_limit unless container:memslope_starting:seconds_to_limit

- record: container:memslope_worst:seconds_to_limit
  expr: |-
    bottomk by ({{ $job }}) (1,
      container:memslope_leaking:seconds_to_limit or container:memslope_closing:seconds_to_limit
    )
- record: container:memslope_worst:slope_bytes_per_second
  expr: |-
    max by ({{ $memory }}) (memslope_container_slope_bytes_per_second) and container:memslope_worst:seconds_to_limit

{{- /*
Only these two rules read series of processes, and each metric only once, as that is most of their time.
A group speaks for its workers, and a trickle is not named.
*/}}
{{- $process := printf "%s, pid, process, rank, group" $memory }}
- record: process:memslope_suspect:slope_bytes_per_second
  expr: |-
    max by ({{ $process }}) (
      memslope_process_slope_bytes_per_second{role!="worker"} and memslope_process_growth_onset_timestamp_seconds{role!="worker"}
      or
      memslope_group_slope_bytes_per_second and memslope_group_growth_onset_timestamp_seconds
    )
    > on ({{ $memory }}) group_left () 0.03 * container:memslope_worst:slope_bytes_per_second
- record: process:memslope_worst:slope_bytes_per_second
  expr: |-
    topk by ({{ $job }}) (1,
      process:memslope_suspect:slope_bytes_per_second
      and on ({{ $process }}) (memslope_process_leaking{role!="worker"} == 1 or memslope_group_leaking == 1)
    )
    or on ({{ $job }})
    topk by ({{ $job }}) (1, process:memslope_suspect:slope_bytes_per_second)

- record: workload:memslope_worst:timestamp
  expr: |-
    time() + 0 * (
      process:memslope_worst:slope_bytes_per_second or on ({{ $job }}) container:memslope_worst:seconds_to_limit
    )
- record: workload:memslope_worst:seconds_to_limit
  expr: min by ({{ $job }}) (container:memslope_worst:seconds_to_limit)
- record: workload:memslope_worst:slope_bytes_per_second
  expr: |-
    max by ({{ $job }}) (
      process:memslope_worst:slope_bytes_per_second or on ({{ $job }}) container:memslope_worst:slope_bytes_per_second
    )
- record: workload:memslope_worst:onset_timestamp_seconds
  expr: |-
    min by ({{ $job }}) (
      memslope_container_growth_onset_timestamp_seconds and on ({{ $memory }}) container:memslope_worst:seconds_to_limit
    )

{{- /* A leak can begin and kill between two evaluations, so this looks back. */}}
- record: container:memslope_grown:info
  expr: |-
    group by ({{ $job }}, pod, container) (
      container:memslope_leaking:seconds_to_limit{resource!="gpu"}
      or
      min_over_time(memslope_container_time_to_limit_seconds{resource="host"}[2m]) < {{ $near }}
    )
    unless on ({{ $job }}) last_over_time(workload:memslope_ignored:info[5m])
- record: container:memslope_oom_killed:timestamp
  expr: |-
    time() * max_over_time(container:memslope_grown:info[10m])
    and on (cluster, namespace, pod, container) (
      increase(memslope_container_oom_kills_total[5m]) > 0
      or
      kube_pod_container_status_terminated_reason{reason="OOMKilled"} == 1
      or
      kube_pod_container_status_last_terminated_reason{reason="OOMKilled"} == 1
      and on (cluster, namespace, pod, container)
      increase(kube_pod_container_status_restarts_total[5m]) > 0
    )

{{- $alerts := list
  (dict "name" "MemslopeLeak" "severity" "warning" "series" "leaking" "advice" "Memory has grown for longer than the sustain, and is not levelling off.")
  (dict "name" "MemslopeLeakNearLimit" "severity" "critical" "series" "leaking" "under" $near "advice" "At this rate the job dies within hours. See that it has a recent checkpoint.")
  (dict "name" "MemslopeLimitImminent" "severity" "critical" "series" "imminent" "advice" "At this rate the job dies within minutes. Have it write a checkpoint, or raise its limit.")
  (dict "name" "MemslopeStartsNearLimit" "severity" "warning" "series" "starting" "advice" "The job has just started, and may be loading. If that does not end within minutes, it dies.")
}}
{{- range $alerts }}
{{- $series := printf "container:memslope_%s:seconds_to_limit" .series }}
{{- /* One that fires goes on through a failed scrape, a hovering forecast, and the loss of its agent. */}}
- alert: {{ .name }}
  expr: |-
    min by ({{ $job }}) ({{ $series }}){{ with .under }} < {{ . }}{{ end }}
    or
    (
      min by ({{ $job }}) (min_over_time({{ $series }}[{{ $rule.keepFiringFor }}])){{ with .under }} < 1.5 * {{ . }}{{ end }}
      or
      group by ({{ $job }}) (
        last_over_time(workload:memslope_worst:timestamp[1h]) and on (cluster, namespace, pod) up{job="memslope-sidecar"} == 0
      )
    )
    {{ include "memslope.whileFiring" (list $ .name) }}
  for: {{ $rule.for }}
  labels:
    severity: {{ .severity }}
  annotations:
    summary: |-
      {{ include "memslope.text.summary" $ }}
    description: |-
      {{ .advice }} {{ include "memslope.text.where" $ }}{{ include "memslope.text.why" $ }}
{{- end }}

- alert: MemslopeOOMKilled
  expr: group by ({{ $job }}) (max_over_time(container:memslope_oom_killed:timestamp[10m]))
  labels:
    severity: critical
  annotations:
    summary: |-
      {{ include "memslope.text.job" . }}<% $labels.namespace %>/<% $labels.workload %>: OOM-killed after growing
      {{- "" }}<% range query (printf "topk(1, max_over_time(container:memslope_oom_killed:timestamp{%s}[10m]))" $job) %>
      {{- "" }}, in container <% .Labels.container %> of pod <% .Labels.pod %><% end %>
    description: |-
      {{ include "memslope.text.job" . }}
      {{- "" }}<% if query (printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h])) and on (pod, container, resource) label_replace(max_over_time(container:memslope_oom_killed:timestamp{%s}[10m]), 'resource', 'host', '', '')" $job $job) %>
      {{- "" }}Last finding:{{ include "memslope.text.growth" . }}. <% end %>The agent's log, or the sidecar's termination message in `kubectl describe pod`, has what grew.
{{- end -}}
