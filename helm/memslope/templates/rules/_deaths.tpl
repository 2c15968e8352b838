{{/* The alerts about deaths by memory. A pod's series may end with it, so these rules look back. */}}
{{- define "memslope.rules.deaths" -}}
{{- $job := include "memslope.by.job" . }}
{{- $ignoredNamespaces := include "memslope.inPodNamespace" "last_over_time(memslope_namespace_ignored[20m])" }}

{{- /*
The latest death of each kind in each pod. Up to three exporters tell of one death, a few seconds apart, so an account that names
the process counts as a minute later, and one that is certain as 20 s later.
*/}}
- record: container:memslope_died:timestamp
  expr: |-
    {{ include "memslope.deaths" (list `kind!=""` 20) }}
    and topk by ({{ $job }}, pod, kind) (1,
      80 + last_over_time(memslope_container_death_timestamp_seconds{process!="", certain="true"}[20m])
      or 60 + last_over_time(memslope_container_death_timestamp_seconds{process!=""}[20m])
      or 20 + last_over_time(memslope_container_death_timestamp_seconds{certain="true"}[20m])
      or last_over_time(memslope_container_death_timestamp_seconds[20m])
    )

{{- /* The OOM kills of the last 15 minutes in kube-state-metrics. That tells of all pods and of no job, so an agent's series names the job. */}}
- record: container:memslope_kubelet_oom_kill:info
  expr: |-
    group by ({{ $job }}, pod, container, node, action{{ include "memslope.by.owner" . }}) (
      last_over_time(memslope_source_up{source="procfs", workload!=""}[15m])
      * on (cluster, namespace, pod) group_left (container) topk by (cluster, namespace, pod) (1,
        max_over_time(kube_pod_container_status_terminated_reason{reason="OOMKilled", container!="memslope"}[15m]) == 1
        unless on (cluster, namespace, pod, uid, container)
        max_over_time(kube_pod_container_status_terminated_reason{reason="OOMKilled", container!="memslope"}[1h] offset 15m) == 1
        or
        kube_pod_container_status_last_terminated_reason{reason="OOMKilled", container!="memslope"} == 1
        and on (cluster, namespace, pod, container) increase(kube_pod_container_status_restarts_total[15m]) > 0
      )
    )

{{- /*
An OOM kill in a container that leaked or neared its limit in the 10 minutes before, or one that is put down to a leak.
A death with another pattern is no such kill by itself.
*/}}
- record: container:memslope_oom_killed:timestamp
  expr: |-
    time() * group by ({{ $job }}, pod, container) (
      (
        (
          max_over_time(memslope_container_leaking{resource=~"host|shm"}[10m1s]) == 1
          or min_over_time(memslope_container_time_to_limit_seconds{resource="host"}[12m1s]) < {{ include "memslope.seconds" .Values.prometheusRule.nearLimit }}
        )
        and on (cluster, namespace, pod, container) (
          increase(memslope_container_oom_kills_total[5m1s]) > 0
          or
          kube_pod_container_status_terminated_reason{reason="OOMKilled"} == 1
          or
          kube_pod_container_status_last_terminated_reason{reason="OOMKilled"} == 1
          and on (cluster, namespace, pod, container) increase(kube_pod_container_status_restarts_total[5m1s]) > 0
          or
          {{ include "memslope.deaths" (list `kind="oom-kill", certain="true", pattern=""` 5) }}
          unless on (cluster, namespace, pod, container)
          {{ include "memslope.deaths" (list `pattern=~"spike|too-small|neighbour"` 5) }}
        )
        or
        {{ include "memslope.deaths" (list `kind="oom-kill", certain="true", pattern="leak", may_be_load=""` 5) }}
      )
      unless on ({{ $job }}) last_over_time(memslope_source_up{action="ignore"}[15m])
      unless on (cluster, namespace, action) {{ $ignoredNamespaces }}
    )

- alert: MemslopeOOMKilled
  expr: group by ({{ $job }}) (max_over_time(container:memslope_oom_killed:timestamp[10m1s]))
  labels:
    severity: critical
  ownerFrom:
    - container:memslope_died:timestamp
    - last_over_time(memslope_container_growth_onset_timestamp_seconds[12m1s])
    - max_over_time(container:memslope_oom_killed:timestamp[10m1s])

{{- /* Every other death, for 15 minutes. The hold gives a slower source the time to show that it was MemslopeOOMKilled's. */}}
- alert: MemslopeDiedOfMemory
  expr: |-
    group by ({{ $job }}) (
      (
        container:memslope_died:timestamp{kind!="oom-kill"} > time() - 15 * 60
        or
        (container:memslope_died:timestamp{kind="oom-kill"} > time() - 15 * 60 or container:memslope_kubelet_oom_kill:info)
        unless on (cluster, namespace, pod) last_over_time(container:memslope_oom_killed:timestamp[20m1s])
      )
      unless on ({{ $job }}) last_over_time(memslope_source_up{action="ignore"}[20m])
      unless on (cluster, namespace, action) {{ $ignoredNamespaces }}
    )
  for: {{ .Values.prometheusRule.for }}
  labels:
    severity: warning
  ownerFrom: ["container:memslope_died:timestamp", "container:memslope_kubelet_oom_kill:info"]
{{- end -}}

{{/* The deaths of the last MINUTES. A sidecar may export one for a single scrape, or for days. Takes (list MATCHERS MINUTES). */}}
{{- define "memslope.deaths" -}}
last_over_time(memslope_container_death_timestamp_seconds{ {{- first . }}, action!="ignore"}[{{ last . }}m]) > time() - {{ last . }} * 60
{{- end -}}
