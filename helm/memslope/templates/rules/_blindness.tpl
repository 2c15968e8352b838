{{/* The rules about memslope's blind spots: pods in which it could miss a leak. */}}
{{- define "memslope.rules.blindness" -}}
{{- $rule := .Values.prometheusRule }}
{{- $job := include "memslope.by.job" . }}
{{- $owner := include "memslope.by.owner" . }}
{{- $keep := include "memslope.range" $rule.keepFiringFor }}
{{- $target := "cluster, namespace, job, pod" }}
{{- $up := `up{job=~"memslope-(sidecar|node)"}` }}
{{- /* Tells the fleet dashboard that these rules are loaded. All other recorded series are absent while all is well. */}}
- record: cluster:memslope_rules:info
  expr: vector(1)
{{- /*
A target must have failed most scrapes for blindFor. Otherwise a namespace in which pods keep starting would always alert.
Its labels can change meanwhile, and then its newest series stands for it.
*/}}
- record: target:memslope_down:info
  expr: |-
    group by ({{ $target }}, node, action{{ $owner }}) (topk by ({{ $target }}) (1,
      timestamp(up{job=~"memslope-(sidecar|node)", action!="ignore"})
      and on ({{ $target }}) (
        max by ({{ $target }}) (avg_over_time({{ $up }}{{ include "memslope.range" $rule.blindFor }})) < 0.3
        and on ({{ $target }}) {{ $up }} offset {{ $rule.blindFor }}
      )
      unless on (cluster, namespace, pod) kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1
    ))
{{- /* A node agent watches the pods of all namespaces, so its own does not silence it. */}}
- alert: MemslopeAgentDown
  expr: |-
    count by (cluster, namespace, job{{ $owner }}) (
      target:memslope_down:info unless on (cluster, namespace, action) namespace:memslope_ignored:info
      or target:memslope_down:info{job="memslope-node"}
    )
  labels:
    severity: warning

{{- /*
The blind spots in which a source gives no figures at all, unless the node agent reads that source instead. Two are expected
and raise no alert: a source that is still starting, and GPUs that the chart's values leave without an agent.
*/}}
{{- $watchesGpus := or .Values.node.enabled (has .Values.agent.gpuAccess (list "auto" "always")) }}
{{- $expected := ternary "starting" "starting|left-to-node" $watchesGpus }}
- record: source:memslope_blind:info
  expr: |-
    group by ({{ $job }}, pod, source, reason, node, action{{ $owner }}) (
      (
        memslope_source_gap{ {{- include "memslope.blindSpots.bySeverity" . -}} }
        or memslope_source_gap{ {{- include "memslope.blindSpots.byReason" . }}, severity="absent", reason!~"{{ $expected }}"}
        or on (cluster, namespace, pod, source) memslope_source_up{source=~"procfs|kubernetes"} == 0
      )
      unless on (cluster, namespace, pod, source) memslope_source_up{job="memslope-node"} == 1
      unless on ({{ $job }}) memslope_source_up{action="ignore"}
    )
{{- /* A series without a workload is about one of memslope's own daemons, which no namespace silences. */}}
- alert: MemslopeSourceFailing
  expr: |-
    count by ({{ $job }}) (group by ({{ $job }}, pod) (
      (
        source:memslope_blind:info
        or last_over_time(source:memslope_blind:info{{ $keep }})
        {{ include "memslope.whileFiring" (list $ "MemslopeSourceFailing") }}
      )
      unless on (cluster, namespace, action) namespace:memslope_ignored:info
      or source:memslope_blind:info{workload=""}
    ))
  for: {{ $rule.blindFor }}
  labels:
    severity: warning
  ownerFrom: ["source:memslope_blind:info"]

- record: workload:memslope_injector_missed_pods:max
  expr: max by ({{ $job }}) ({{ include "memslope.inPodNamespace" "memslope_injector_missed_pods" }})
{{- /* The pods that the node agent does not watch. While it is replaced, a pod can have two series. */}}
- alert: MemslopeSidecarMissing
  expr: |-
    (
      workload:memslope_injector_missed_pods:max
      - count by ({{ $job }}) (group by ({{ $job }}, pod) (memslope_source_up{job="memslope-node", source="procfs"}))
      or workload:memslope_injector_missed_pods:max
      or last_over_time(workload:memslope_injector_missed_pods:max{{ $keep }})
      {{ include "memslope.whileFiring" (list $ "MemslopeSidecarMissing") }}
    ) > 0
    unless on ({{ $job }}) workload:memslope_ignored:info
    unless on (cluster, namespace) namespace:memslope_ignored:info
  for: {{ $rule.blindFor }}
  labels:
    severity: warning
  ownerFrom: [{{ include "memslope.inPodNamespace" "memslope_injector_missed_pods" | quote }}]

- alert: MemslopeSidecarsNotScraped
  expr: |-
    max by (cluster, namespace{{ $owner }}) ({{ include "memslope.inPodNamespace" "memslope_injector_sidecar_pods" }})
    unless on (cluster, namespace) up{job="memslope-sidecar"}
    unless on (cluster, namespace) namespace:memslope_ignored:info
  for: {{ $rule.blindFor }}
  labels:
    severity: warning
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
