{{- define "memslope.rules.blindness" -}}
{{- $rule := .Values.prometheusRule }}
{{- $job := include "memslope.by.job" . }}
{{- $where := `<% $where := printf "cluster=%q,namespace=%q" $labels.cluster $labels.namespace %>` }}
{{- /* Each target must have been mostly down for a while, or a namespace in which pods keep starting would never be quiet. */}}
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
  annotations:
    summary: |-
      <% $labels.namespace %>: <% $value %> <% if eq $labels.job "memslope-node" %>node agent<% else %>sidecar<% end %><% if gt $value 1.0 %>s<% end %> cannot be scraped, so leaks there go unseen
    description: |-
      {{ $where }}<% range query (printf "topk(1, pod:memslope_agent_down:info{%s,job=%q})" $where $labels.job) %>One is in pod <% .Labels.pod %>. <% end %>Check its log, and any NetworkPolicy between it and Prometheus.

{{- /* What a sidecar cannot read is no loss where the node agent reads it. */}}
- record: pod:memslope_blind:info
  expr: |-
    group by ({{ $job }}, pod, source, reason) (
      (
        memslope_source_gap{severity="failing"}
        {{- if or .Values.node.enabled (has .Values.agent.gpuAccess (list "auto" "always")) }}
        or memslope_source_gap{reason="left-to-node"}
        {{- end }}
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
  annotations:
    summary: |-
      {{ include "memslope.text.job" . }}<% range query (printf "topk(1, last_over_time(pod:memslope_blind:info{%s}[{{ $rule.keepFiringFor }}]))" $job) %>
      {{- "" }}<% .Labels.namespace %>/<% or .Labels.workload .Labels.pod %>: <% .Labels.source %> cannot be read (<% or .Labels.reason "no answer" %>), so leaks can go unseen<% end %>
    description: |-
      {{ include "memslope.text.job" . }}<% range query (printf "topk(1, last_over_time(pod:memslope_blind:info{%s}[{{ $rule.keepFiringFor }}]))" $job) %>
      {{- "" }}Pods affected: <% $value %>, such as <% .Labels.pod %>. <% end %>The agent's log has the cause and the fix.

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
  annotations:
    summary: |-
      <% $labels.namespace %>/<% $labels.workload %>: <% $value %> opted-in pod<% if gt $value 1.0 %>s run<% else %> runs<% end %> without the sidecar, so leaks there go unseen
    description: They started before the label was set or while the injector was down, or the injector's log says why not.

- alert: MemslopeSidecarsNotScraped
  expr: |-
    max by (cluster, namespace) (label_replace(memslope_injector_sidecar_pods, "namespace", "$1", "pod_namespace", "(.*)"))
    unless on (cluster, namespace) up{job="memslope-sidecar"}
  for: {{ $rule.blindFor }}
  labels:
    severity: warning
  annotations:
    summary: |-
      <% $labels.namespace %>: Prometheus knows none of the sidecars that run there, so leaks there go unseen
    description: Check that it has the job memslope-sidecar, and may list and watch that namespace's pods.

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
  annotations:
    summary: |-
      <% $labels.namespace %>: <% $value %> pod<% if gt $value 1.0 %>s<% end %> cannot start, because the memslope sidecar cannot
    description: |-
      {{ $where }}<% range query (printf "topk(1, kube_pod_init_container_status_waiting_reason{%s,container='memslope',reason!='PodInitializing'} == 1)" $where) %>
      {{- "" }}Pod <% .Labels.pod %> has <% .Labels.reason %>. <% end %>Mend that, or take the label off and make the pods again.
{{- if .Values.injector.enabled }}

{{- /* It also fires where Prometheus scrapes nothing of memslope's. */}}
- alert: MemslopeInjectorDown
  expr: absent(memslope_injector_ready == 1)
  for: {{ $rule.blindFor }}
  labels:
    severity: warning
  annotations:
    summary: The memslope injector is down or not scraped, so new jobs may start without the sidecar
    description: Check the injector's pods, and that Prometheus has the job memslope-injector.
{{- end }}
{{- if .Values.node.enabled }}

- alert: MemslopeNodeAgentAbsent
  expr: |-
    absent(up{job="memslope-node"})
    unless on () kube_daemonset_status_desired_number_scheduled{daemonset="{{ include "memslope.node" . }}"} == 0
  for: {{ $rule.blindFor }}
  labels:
    severity: warning
  annotations:
    summary: No memslope node agent runs or is scraped, so the pods that it should cover go unseen
    description: Check the DaemonSet's events, and that Prometheus has the job memslope-node.
{{- end }}
{{- end -}}
