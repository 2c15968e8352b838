{{/* The rules about growing memory. Each job gets one alert of a name, however many of its pods are affected. */}}
{{- define "memslope.rules.leaks" -}}
{{- $rule := .Values.prometheusRule }}
{{- $job := include "memslope.by.job" . }}
{{- $memory := include "memslope.by.memory" . }}
{{- $near := include "memslope.seconds" $rule.nearLimit }}
{{- $imminent := include "memslope.seconds" $rule.imminentLimit }}
- record: workload:memslope_ignored:info
  expr: group by ({{ $job }}) (memslope_source_up{action="ignore"})

{{- /* A leak without a forecast gets 1e12 minus its rate, so that it sorts after all forecasts, fastest first. */}}
- record: container:memslope_leaking:seconds_to_limit
  expr: |-
    (
      min by ({{ $memory }}) (memslope_container_time_to_limit_seconds and memslope_container_leaking == 1)
      or
      1e12 - max by ({{ $memory }}) (memslope_container_slope_bytes_per_second and memslope_container_leaking == 1)
    )
    unless on ({{ $job }}) workload:memslope_ignored:info

{{- /*
Memory that reaches its limit within imminentLimit. Growth that is not yet a leak counts only once it has lasted as long as
the time left. While an alert fires, both thresholds are 1.5 times as wide, so that it does not flap.
*/}}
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

{{- /* Loading a model looks just like a fast leak, so growth during start-up is split off and only warns. */}}
- record: container:memslope_starting:seconds_to_limit
  expr: |-
    container:memslope_closing:seconds_to_limit unless container:memslope_leaking:seconds_to_limit
    and on ({{ $job }}, pod, container) time() - memslope_container_start_time_seconds < {{ include "memslope.seconds" $rule.startUp }}
- record: container:memslope_imminent:seconds_to_limit
  expr: container:memslope_closing:seconds_to_limit unless container:memslope_starting:seconds_to_limit

{{- /* Each job's worst memory: the one that reaches its limit first. */}}
- record: container:memslope_worst:seconds_to_limit
  expr: |-
    bottomk by ({{ $job }}) (1,
      container:memslope_leaking:seconds_to_limit or container:memslope_closing:seconds_to_limit
    )
- record: container:memslope_worst:slope_bytes_per_second
  expr: |-
    max by ({{ $memory }}) (memslope_container_slope_bytes_per_second) and container:memslope_worst:seconds_to_limit

{{- /* The agent names the process or group most to blame for each growing memory. A series without `pid` names none. */}}
{{- include "memslope.rules.suspectFallback" . }}
- record: process:memslope_suspect:slope_bytes_per_second
  expr: |-
    max by ({{ include "memslope.by.process" . }}) (memslope_container_suspect_slope_bytes_per_second{pid!=""})
    and on ({{ $memory }}) container:memslope_worst:seconds_to_limit
    or process:memslope_fallback_suspect:slope_bytes_per_second
{{- /* Two scrapes of one pod can disagree for a moment. */}}
- record: process:memslope_worst:slope_bytes_per_second
  expr: topk by ({{ $job }}) (1, process:memslope_suspect:slope_bytes_per_second)

{{- /* The facts in an alert's text. The labels of the newest timestamp name the worst process, or else the worst memory. */}}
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

{{- /* Containers whose growth could explain an OOM kill. It looks back, as a leak can start and kill between two evaluations. */}}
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
  (dict "name" "MemslopeLeak" "severity" "warning" "series" "leaking")
  (dict "name" "MemslopeLeakNearLimit" "severity" "critical" "series" "leaking" "under" $near)
  (dict "name" "MemslopeLimitImminent" "severity" "critical" "series" "imminent")
  (dict "name" "MemslopeStartsNearLimit" "severity" "warning" "series" "starting")
}}
{{- range $alerts }}
{{- $series := printf "container:memslope_%s:seconds_to_limit" .series }}
{{- /* The second half keeps a firing alert from resolving on a failed scrape, a forecast near the threshold, or a sidecar that is down. */}}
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
{{- end }}

- alert: MemslopeOOMKilled
  expr: group by ({{ $job }}) (max_over_time(container:memslope_oom_killed:timestamp[10m]))
  labels:
    severity: critical
{{- end -}}
