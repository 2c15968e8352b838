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
      or
      1e12 * max by ({{ $memory }}) (memslope_container_leaking{resource="fds"} == 1)
    )
    unless on ({{ $job }}) workload:memslope_ignored:info

{{- /* The forecasts that can raise more than MemslopeLeak. The agent decides which to trust, and the chart how near is near. */}}
{{- include "memslope.rules.riskFallback" . }}
- record: container:memslope_trusted:seconds_to_limit
  expr: |-
    (
      min by ({{ $memory }}) (
        memslope_container_time_to_limit_seconds
        and (memslope_container_risk == 2 or memslope_container_forecast_trusted == 1)
      )
      or container:memslope_fallback_trusted:seconds_to_limit
    )
    unless on ({{ $job }}) workload:memslope_ignored:info

{{- /* Leaks within nearLimit, and any growth within imminentLimit. While an alert fires, its threshold is 1.5 times as wide. */}}
- record: container:memslope_near:seconds_to_limit
  expr: |-
    container:memslope_leaking:seconds_to_limit and container:memslope_trusted:seconds_to_limit < {{ $near }}
    or
    container:memslope_leaking:seconds_to_limit and container:memslope_trusted:seconds_to_limit < 1.5 * {{ $near }}
    {{ include "memslope.whileFiring" (list $ "MemslopeLeakNearLimit") }}
- record: container:memslope_closing:seconds_to_limit
  expr: |-
    container:memslope_trusted:seconds_to_limit < {{ $imminent }}
    or
    container:memslope_trusted:seconds_to_limit < 1.5 * {{ $imminent }}
    {{ include "memslope.whileFiring" (list $ "Memslope(LimitImminent|StartsNearLimit)") }}

{{- /* Loading a model looks just like a fast leak, so growth during start-up is split off and only warns. */}}
- record: container:memslope_starting:seconds_to_limit
  expr: |-
    container:memslope_closing:seconds_to_limit unless container:memslope_leaking:seconds_to_limit
    and on ({{ $job }}, pod, container) time() - memslope_container_start_time_seconds < {{ include "memslope.seconds" $rule.startUp }}
- record: container:memslope_imminent:seconds_to_limit
  expr: container:memslope_closing:seconds_to_limit unless container:memslope_starting:seconds_to_limit

{{- /*
Each job's worst memory, which its alerts describe: the first to reach its limit among those that page, or else among those
that warn. While a page outlasts its series there is none, so that the page's text does not turn to another memory.
*/}}
- record: container:memslope_worst:seconds_to_limit
  expr: |-
    bottomk by ({{ $job }}) (1, container:memslope_imminent:seconds_to_limit or container:memslope_near:seconds_to_limit)
    or on ({{ $job }})
    bottomk by ({{ $job }}) (1,
      container:memslope_starting:seconds_to_limit or on ({{ $job }}) container:memslope_leaking:seconds_to_limit
    )
    unless {{ include "memslope.firing" (list $ "Memslope(LeakNearLimit|LimitImminent)") }}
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

{{- /* Open descriptors are not in bytes, and their slope names its own process. */}}
- record: process:memslope_worst:fds_per_second
  expr: |-
    topk by ({{ $job }}) (1,
      max by ({{ include "memslope.by.process" . }}) (memslope_container_fds_slope_per_second)
      and on ({{ $memory }}) container:memslope_worst:seconds_to_limit
    )

{{- /* The facts in an alert's text. The labels of the newest timestamp name the worst process, or else the worst memory. */}}
- record: workload:memslope_worst:timestamp
  expr: |-
    time() + 0 * (
      process:memslope_worst:slope_bytes_per_second or process:memslope_worst:fds_per_second
      or on ({{ $job }}) container:memslope_worst:seconds_to_limit
    )
- record: workload:memslope_worst:seconds_to_limit
  expr: min by ({{ $job }}) (container:memslope_worst:seconds_to_limit)
- record: workload:memslope_worst:slope_bytes_per_second
  expr: |-
    max by ({{ $job }}) (
      process:memslope_worst:slope_bytes_per_second or on ({{ $job }}) container:memslope_worst:slope_bytes_per_second
    )
- record: workload:memslope_worst:fds_per_second
  expr: max by ({{ $job }}) (process:memslope_worst:fds_per_second)
- record: workload:memslope_worst:onset_timestamp_seconds
  expr: |-
    min by ({{ $job }}) (
      memslope_container_growth_onset_timestamp_seconds and on ({{ $memory }}) container:memslope_worst:seconds_to_limit
    )

{{- /* Containers whose growth could explain an OOM kill. It looks back, as a leak can start and kill between two evaluations. */}}
- record: container:memslope_grown:info
  expr: |-
    group by ({{ $job }}, pod, container) (
      container:memslope_leaking:seconds_to_limit{resource!~"gpu|fds"}
      or
      min_over_time(memslope_container_time_to_limit_seconds{resource="host"}[2m]) < {{ $near }}
    )
    unless on ({{ $job }}) last_over_time(workload:memslope_ignored:info[5m])
{{- /* An OOM kill in one of those, or one that is put down to a leak. A death with another pattern is no such kill by itself. */}}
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
      or
      {{ include "memslope.deaths" (list `kind="oom-kill", certain="true", pattern=""` 5) }}
      unless on (cluster, namespace, pod, container)
      {{ include "memslope.deaths" (list `pattern=~"spike|too-small|neighbour"` 5) }}
    )
    or
    time() * group by ({{ $job }}, pod, container) (
      {{ include "memslope.deaths" (list `kind="oom-kill", certain="true", pattern="leak", may_be_load=""` 5) }}
    )
    unless on ({{ $job }}) last_over_time(workload:memslope_ignored:info[15m])

{{- /*
What the agent says now of the memories that met an alert's condition within keepFiringFor. A 0 is an all-clear, which a
missing series is not. Descriptors have series only while they grow, so their container's report without them is one too.
*/}}
- record: container:memslope_recent:info
  expr: |-
    group by ({{ $memory }}) (
      max_over_time(container:memslope_leaking:seconds_to_limit[{{ $rule.keepFiringFor }}])
      or max_over_time(container:memslope_closing:seconds_to_limit[{{ $rule.keepFiringFor }}])
    )
- record: container:memslope_recent:risk
  expr: |-
    max by ({{ $memory }}) (memslope_container_risk) and container:memslope_recent:info
    or
    0 * container:memslope_recent:info{resource="fds"} and on ({{ $job }}, pod, container) memslope_container_risk{resource="host"}
- record: container:memslope_recent:forecast_trusted
  expr: |-
    max by ({{ $memory }}) (memslope_container_forecast_trusted) and container:memslope_recent:info
    or container:memslope_recent:risk == 0

{{- /* Whoever raises keepFiringFor above its default wants an alert to outlast a pause, which the agent reports as an all-clear. */}}
{{- $heedsAllClear := le (include "memslope.seconds" $rule.keepFiringFor | int) 120 }}
{{- $alerts := list
  (dict "name" "MemslopeLeak" "severity" "warning" "series" "leaking" "clearedBy" "risk")
  (dict "name" "MemslopeLeakNearLimit" "severity" "critical" "series" "near" "clearedBy" "forecast_trusted")
  (dict "name" "MemslopeLimitImminent" "severity" "critical" "series" "imminent" "clearedBy" "forecast_trusted")
  (dict "name" "MemslopeStartsNearLimit" "severity" "warning" "series" "starting" "clearedBy" "forecast_trusted")
}}
{{- range $alerts }}
{{- $series := printf "container:memslope_%s:seconds_to_limit" .series }}
{{- /* The second half keeps a firing alert from resolving on a failed scrape, a forecast that jumps, or a sidecar that is down. */}}
- alert: {{ .name }}
  expr: |-
    min by ({{ $job }}) ({{ $series }})
    or
    (
      min by ({{ $job }}) (
        min_over_time({{ $series }}[{{ $rule.keepFiringFor }}])
        {{- if $heedsAllClear }}
        unless container:memslope_recent:{{ .clearedBy }} == 0
        {{- end }}
      )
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

{{- /*
Every other death, for 15 minutes. The hold gives a slower source the time to show that it was MemslopeOOMKilled's.
kube-state-metrics tells of all pods and of no job, so an agent's series picks out the watched ones and names their job.
*/}}
- alert: MemslopeDiedOfMemory
  expr: |-
    group by ({{ $job }}) (
      {{ include "memslope.deaths" (list `kind!="oom-kill"` 15) }}
      or
      (
        {{ include "memslope.deaths" (list `kind="oom-kill"` 15) }}
        or
        last_over_time(memslope_source_up{source="procfs", workload!=""}[15m])
        and on (cluster, namespace, pod) (
          max_over_time(kube_pod_container_status_terminated_reason{reason="OOMKilled", container!="memslope"}[15m]) == 1
          unless on (cluster, namespace, pod, uid, container)
          max_over_time(kube_pod_container_status_terminated_reason{reason="OOMKilled", container!="memslope"}[1h] offset 15m) == 1
          or
          kube_pod_container_status_last_terminated_reason{reason="OOMKilled", container!="memslope"} == 1
          and on (cluster, namespace, pod, container)
          increase(kube_pod_container_status_restarts_total[15m]) > 0
        )
      )
      unless on (cluster, namespace, pod) last_over_time(container:memslope_oom_killed:timestamp[20m])
    )
    unless on ({{ $job }}) last_over_time(workload:memslope_ignored:info[20m])
  for: {{ $rule.for }}
  labels:
    severity: warning
{{- end -}}
