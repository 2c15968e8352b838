{{/* The alerts about jobs that memslope itself keeps from running. No annotation silences them. */}}
{{- define "memslope.rules.blocked" -}}
{{- $rule := .Values.prometheusRule }}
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

{{- /* It looks back to bridge a restart of the injector. */}}
{{- $blocked := print "max_over_time(memslope_injector_blocked_jobs" (include "memslope.range" $rule.keepFiringFor) ")" }}
- alert: MemslopeQuotaBlocksJob
  expr: max by ({{ include "memslope.by.job" . }}) ({{ include "memslope.inPodNamespace" $blocked }}) > 0
  labels:
    severity: critical
  ownerFrom: [{{ include "memslope.inPodNamespace" $blocked | quote }}]
{{- end -}}
