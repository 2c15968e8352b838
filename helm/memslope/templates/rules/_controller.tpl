{{- define "memslope.rules.controller" -}}
{{- $rule := .Values.prometheusRule }}
{{- /* Only the leader exports these, so they look back over a change of leader. */}}
- alert: MemslopeJobCompletedOnEviction
  expr: |-
    max by (cluster, namespace) (
      label_replace(max_over_time(memslope_controller_halted[{{ $rule.keepFiringFor }}]), "namespace", "$1", "pod_namespace", "(.*)")
    )
  labels:
    severity: critical
  annotations:
    summary: |-
      <% $labels.namespace %>: a job took memslope's eviction for its completion, so its training is probably unfinished
    description: |-
      `kubectl -n <% $labels.namespace %> get events --field-selector reason=CompletedOnEviction` names it. Nothing is restarted in that namespace until a person clears this.

- alert: MemslopeRestartBreakerOpen
  expr: max by (cluster) (max_over_time(memslope_controller_breaker_open[{{ $rule.keepFiringFor }}])) == 1
  for: {{ $rule.for }}
  labels:
    severity: warning
  annotations:
    summary: So many jobs are near their limit at once that memslope restarts none
    description: Look for what they share, such as an image or a driver. `kubectl memslope -A` lists them.

- alert: MemslopeControllerFailing
  expr: |-
    max by (cluster) (memslope_controller_up or 0 * memslope_controller_leader) == 0
    {{- if (.Values.controller).enabled }}
    or absent(memslope_controller_leader)
    {{- end }}
  for: {{ $rule.blindFor }}
  labels:
    severity: warning
  annotations:
    summary: The memslope controller is down, failing or not scraped, so leaking pods may go unmarked and unrestarted
    description: Its log and `kubectl memslope` give the cause. Check too that Prometheus has the job memslope-controller.
{{- end -}}
