{{/* The jobs and namespaces with the annotation memslope.io/action=ignore. */}}
{{- define "memslope.rules.ignored" -}}
{{- $exporters := `up{job=~"memslope-(injector|controller|node)"}` }}
- record: workload:memslope_ignored:info
  expr: group by ({{ include "memslope.by.job" . }}) (memslope_source_up{action="ignore"})

{{- /*
What an exporter said last holds for 10 minutes, unless it is still up and has stopped saying so.
The result has no `action`, so `unless on (cluster, namespace, action)` spares the pods with an action of their own.
*/}}
- record: namespace:memslope_ignored:info
  expr: |-
    group by (cluster, namespace) (label_replace(
      memslope_namespace_ignored
      or last_over_time(memslope_namespace_ignored[10m])
      unless on (cluster, job, instance) ({{ $exporters }} == 1 and {{ $exporters }} offset 1m == 1),
      "namespace", "$1", "pod_namespace", "(.*)"
    ))
{{- end -}}
