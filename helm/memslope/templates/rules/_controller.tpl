{{/* The alerts about the controller and its restarts. */}}
{{- define "memslope.rules.controller" -}}
{{- $rule := .Values.prometheusRule }}
{{- $keep := include "memslope.range" $rule.keepFiringFor }}
{{- /* Only the leader exports the first two metrics, so their alerts look back to bridge a change of leader. */}}
- alert: MemslopeJobCompletedOnEviction
  expr: |-
    max by (cluster, namespace) (
      label_replace(max_over_time(memslope_controller_halted{{ $keep }}), "namespace", "$1", "pod_namespace", "(.*)")
    )
  labels:
    severity: critical

- alert: MemslopeRestartBreakerOpen
  expr: max by (cluster) (max_over_time(memslope_controller_breaker_open{{ $keep }})) == 1
  for: {{ $rule.for }}
  labels:
    severity: warning

- alert: MemslopeControllerFailing
  expr: |-
    max by (cluster) (memslope_controller_up or 0 * memslope_controller_leader) == 0
    {{- if (.Values.controller).enabled }}
    or absent(memslope_controller_leader)
    {{- end }}
  for: {{ $rule.blindFor }}
  labels:
    severity: warning
{{- end -}}
