{{/* The rules about memslope's blind spots: pods in which it could miss a leak. */}}
{{- define "memslope.rules.blindness" -}}
{{- $rule := .Values.prometheusRule }}
{{- $job := include "memslope.by.job" . }}
{{- /* A target must have failed most scrapes for blindFor. Otherwise a namespace in which pods keep starting would always alert. */}}
- record: pod:memslope_agent_down:info
  expr: |-
    group by (cluster, namespace, job, pod) (
      up{job=~"memslope-(sidecar|node)", action!="ignore"}
      and avg_over_time(up{job=~"memslope-(sidecar|node)"}[{{ $rule.blindFor }}]) < 0.3
      and up{job=~"memslope-(sidecar|node)"} offset {{ $rule.blindFor }}
      unless on (cluster, namespace, pod) kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1
    )
- alert: MemslopeAgentDown
  expr: count by (cluster, namespace, job) (pod:memslope_agent_down:info)
  labels:
    severity: warning

{{- /*
The blind spots in which a source gives no figures at all, unless the node agent reads that source instead. Two are expected
and raise no alert: a source that is still starting, and GPUs that the chart's values leave without an agent.
*/}}
{{- $watchesGpus := or .Values.node.enabled (has .Values.agent.gpuAccess (list "auto" "always")) }}
{{- $expected := ternary "starting" "starting|left-to-node" $watchesGpus }}
- record: pod:memslope_blind:info
  expr: |-
    group by ({{ $job }}, pod, source, reason) (
      (
        memslope_source_gap{ {{- include "memslope.blindSpots.bySeverity" . -}} }
        or memslope_source_gap{ {{- include "memslope.blindSpots.byReason" . }}, severity="absent", reason!~"{{ $expected }}"}
        or on (cluster, namespace, pod, source) memslope_source_up{source=~"procfs|kubernetes"} == 0
      )
      unless on (cluster, namespace, pod, source) memslope_source_up{job="memslope-node"} == 1
      unless on ({{ $job }}) memslope_source_up{action="ignore"}
    )
- alert: MemslopeSourceFailing
  expr: |-
    count by ({{ $job }}) (
      count by ({{ $job }}, pod) (
        pod:memslope_blind:info
        or last_over_time(pod:memslope_blind:info[{{ $rule.keepFiringFor }}])
        {{ include "memslope.whileFiring" (list $ "MemslopeSourceFailing") }}
      )
    )
  for: {{ $rule.blindFor }}
  labels:
    severity: warning

- record: workload:memslope_injector_missed_pods:max
  expr: max by ({{ $job }}) (label_replace(memslope_injector_missed_pods, "namespace", "$1", "pod_namespace", "(.*)"))
- alert: MemslopeSidecarMissing
  expr: |-
    (
      workload:memslope_injector_missed_pods:max - count by ({{ $job }}) (memslope_source_up{job="memslope-node", source="procfs"})
      or workload:memslope_injector_missed_pods:max
    ) > 0
    unless on ({{ $job }}) workload:memslope_ignored:info
  for: {{ $rule.blindFor }}
  labels:
    severity: warning

- alert: MemslopeSidecarsNotScraped
  expr: |-
    max by (cluster, namespace) (label_replace(memslope_injector_sidecar_pods, "namespace", "$1", "pod_namespace", "(.*)"))
    unless on (cluster, namespace) up{job="memslope-sidecar"}
  for: {{ $rule.blindFor }}
  labels:
    severity: warning

- alert: MemslopeSidecarBlocksPod
  expr: |-
    count by (cluster, namespace) (
      count by (cluster, namespace, pod) (
        kube_pod_init_container_status_waiting_reason{container="memslope", reason!="PodInitializing"} == 1
      )
      and on (cluster, namespace, pod) kube_pod_status_phase{phase="Pending"} == 1
    )
  for: {{ $rule.blindFor }}
  labels:
    severity: critical
{{- if .Values.injector.enabled }}

{{- /* This also fires when Prometheus scrapes no part of memslope. */}}
- alert: MemslopeInjectorDown
  expr: absent(memslope_injector_ready == 1)
  for: {{ $rule.blindFor }}
  labels:
    severity: warning
{{- end }}
{{- if .Values.node.enabled }}

- alert: MemslopeNodeAgentAbsent
  expr: |-
    absent(up{job="memslope-node"})
    unless on () kube_daemonset_status_desired_number_scheduled{daemonset="{{ include "memslope.node" . }}"} == 0
  for: {{ $rule.blindFor }}
  labels:
    severity: warning
{{- end }}
{{- end -}}
