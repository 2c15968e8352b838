{{/*
The series that release 0.1.0 recorded and that no alert reads any more, for the dashboards and rules that users have built on them.
They keep their names, labels and meaning. They are made of the alerts' recorded series where that is cheaper, so they may lag an interval.
*/}}
{{- define "memslope.rules.compatibility" -}}
{{- $rule := .Values.prometheusRule }}
{{- $job := include "memslope.by.job" . }}
{{- $memory := include "memslope.by.memory" . }}
{{- $imminent := include "memslope.seconds" $rule.imminentLimit }}
{{- $growing := "container:memslope_growing:seconds_to_limit" }}
- record: container:memslope_growing:slope_bytes_per_second
  expr: max by ({{ $memory }}) (memslope_container_slope_bytes_per_second and memslope_container_growth_onset_timestamp_seconds)
- record: container:memslope_leaking:seconds_to_limit
  expr: |-
    (
      min by ({{ $memory }}) ({{ $growing }}{growth="leak"}) < 1e11
      or
      1e12 - container:memslope_growing:slope_bytes_per_second and on ({{ $memory }}) {{ $growing }}{growth="leak"}
    )
    unless on ({{ $job }}) workload:memslope_ignored:info
- record: container:memslope_closing:seconds_to_limit
  expr: |-
    min by ({{ $memory }}) (
      {{ $growing }}{doubt=""} < {{ $imminent }}
      or
      {{ $growing }}{doubt=""} < 1.5 * {{ $imminent }}
      and on ({{ include "memslope.by.alert" . }}) ALERTS{alertname=~"Memslope(LimitImminent|StartsNearLimit)", alertstate="firing"}
    )
    unless on ({{ $job }}) workload:memslope_ignored:info
- record: container:memslope_starting:seconds_to_limit
  expr: container:memslope_closing:seconds_to_limit and on ({{ $memory }}) {{ $growing }}{growth="start-up"}
- record: container:memslope_imminent:seconds_to_limit
  expr: container:memslope_closing:seconds_to_limit unless container:memslope_starting:seconds_to_limit
- record: container:memslope_worst:seconds_to_limit
  expr: bottomk by ({{ $job }}) (1, container:memslope_leaking:seconds_to_limit or container:memslope_closing:seconds_to_limit)
- record: container:memslope_worst:slope_bytes_per_second
  expr: container:memslope_growing:slope_bytes_per_second and container:memslope_worst:seconds_to_limit
- record: process:memslope_suspect:slope_bytes_per_second
  expr: |-
    max by ({{ include "memslope.by.process" . }}) (container:memslope_suspect:growth_per_second{pid!="", resource!="fds"})
    and on ({{ $memory }}) container:memslope_worst:seconds_to_limit
- record: process:memslope_worst:slope_bytes_per_second
  expr: topk by ({{ $job }}) (1, process:memslope_suspect:slope_bytes_per_second)
- record: workload:memslope_worst:timestamp
  expr: time() + 0 * (process:memslope_worst:slope_bytes_per_second or on ({{ $job }}) container:memslope_worst:seconds_to_limit)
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
- record: container:memslope_grown:info
  expr: |-
    group by ({{ $job }}, pod, container) (
      container:memslope_leaking:seconds_to_limit{resource!="gpu"}
      or
      min_over_time(memslope_container_time_to_limit_seconds{resource="host"}[2m]) < {{ include "memslope.seconds" $rule.nearLimit }}
    )
    unless on ({{ $job }}) last_over_time(workload:memslope_ignored:info[5m])
- record: pod:memslope_agent_down:info
  expr: group by (cluster, namespace, job, pod) (target:memslope_down:info)
- record: pod:memslope_blind:info
  expr: group by ({{ $job }}, pod, source, reason) (source:memslope_blind:info)
{{- end -}}
