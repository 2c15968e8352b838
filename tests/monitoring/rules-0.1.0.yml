# The rules of release 0.1.0, as examples/prometheus/rules.yml had them. Never edit this file.
groups:
  - name: memslope-leaks
    rules:
      - expr: group by (cluster, namespace, workload, workload_kind) (memslope_source_up{action="ignore"})
        record: workload:memslope_ignored:info
      - expr: |-
          (
            min by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (memslope_container_time_to_limit_seconds and memslope_container_leaking == 1)
            or
            1e12 - max by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (memslope_container_slope_bytes_per_second and memslope_container_leaking == 1)
          )
          unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
        record: container:memslope_leaking:seconds_to_limit
      - expr: |-
          (
            (
              container:memslope_leaking:seconds_to_limit < 600
              or
              min by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (
                memslope_container_time_to_limit_seconds < 600
                unless
                memslope_container_time_to_limit_seconds > (time() - memslope_container_growth_onset_timestamp_seconds)
              )
            )
            or
            (
              container:memslope_leaking:seconds_to_limit < 1.5 * 600
              or
              min by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (
                memslope_container_time_to_limit_seconds < 1.5 * 600
                unless
                memslope_container_time_to_limit_seconds > 1.5 * (time() - memslope_container_growth_onset_timestamp_seconds)
              )
            )
            and on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"Memslope(LimitImminent|StartsNearLimit)", alertstate="firing"}
          )
          unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
        record: container:memslope_closing:seconds_to_limit
      - expr: |-
          container:memslope_closing:seconds_to_limit unless container:memslope_leaking:seconds_to_limit
          and on (cluster, namespace, workload, workload_kind, pod, container) time() - memslope_container_start_time_seconds < 600
        record: container:memslope_starting:seconds_to_limit
      - expr: container:memslope_closing:seconds_to_limit unless container:memslope_starting:seconds_to_limit
        record: container:memslope_imminent:seconds_to_limit
      - expr: |-
          bottomk by (cluster, namespace, workload, workload_kind) (1,
            container:memslope_leaking:seconds_to_limit or container:memslope_closing:seconds_to_limit
          )
        record: container:memslope_worst:seconds_to_limit
      - expr: max by (cluster, namespace, workload, workload_kind, pod, container, resource,
          gpu) (memslope_container_slope_bytes_per_second) and container:memslope_worst:seconds_to_limit
        record: container:memslope_worst:slope_bytes_per_second
      - expr: |-
          max by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu, pid, process, rank, group) (
            memslope_process_slope_bytes_per_second{role!="worker"} and memslope_process_growth_onset_timestamp_seconds{role!="worker"}
            or
            memslope_group_slope_bytes_per_second and memslope_group_growth_onset_timestamp_seconds
          )
          > on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) group_left () 0.03 * container:memslope_worst:slope_bytes_per_second
        record: process:memslope_suspect:slope_bytes_per_second
      - expr: |-
          topk by (cluster, namespace, workload, workload_kind) (1,
            process:memslope_suspect:slope_bytes_per_second
            and on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu, pid, process, rank, group) (memslope_process_leaking{role!="worker"} == 1 or memslope_group_leaking == 1)
          )
          or on (cluster, namespace, workload, workload_kind)
          topk by (cluster, namespace, workload, workload_kind) (1, process:memslope_suspect:slope_bytes_per_second)
        record: process:memslope_worst:slope_bytes_per_second
      - expr: |-
          time() + 0 * (
            process:memslope_worst:slope_bytes_per_second or on (cluster, namespace, workload, workload_kind) container:memslope_worst:seconds_to_limit
          )
        record: workload:memslope_worst:timestamp
      - expr: min by (cluster, namespace, workload, workload_kind) (container:memslope_worst:seconds_to_limit)
        record: workload:memslope_worst:seconds_to_limit
      - expr: |-
          max by (cluster, namespace, workload, workload_kind) (
            process:memslope_worst:slope_bytes_per_second or on (cluster, namespace, workload, workload_kind) container:memslope_worst:slope_bytes_per_second
          )
        record: workload:memslope_worst:slope_bytes_per_second
      - expr: |-
          min by (cluster, namespace, workload, workload_kind) (
            memslope_container_growth_onset_timestamp_seconds and on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) container:memslope_worst:seconds_to_limit
          )
        record: workload:memslope_worst:onset_timestamp_seconds
      - expr: |-
          group by (cluster, namespace, workload, workload_kind, pod, container) (
            container:memslope_leaking:seconds_to_limit{resource!="gpu"}
            or
            min_over_time(memslope_container_time_to_limit_seconds{resource="host"}[2m]) < 14400
          )
          unless on (cluster, namespace, workload, workload_kind) last_over_time(workload:memslope_ignored:info[5m])
        record: container:memslope_grown:info
      - expr: |-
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
        record: container:memslope_oom_killed:timestamp
      - alert: MemslopeLeak
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: 'Memory has grown for longer than the sustain, and is not levelling
            off. {{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            range query (print "topk(1, " (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])"
            $job) ")") }}The worst is {{ if .Labels.process }}{{ with .Labels.group }}the
            {{ . }} of {{ end }}{{ .Labels.process }} (pid {{ .Labels.pid }}) {{ end }}in
            {{ with .Labels.container }}container {{ . }} of {{ end }}pod {{ .Labels.pod
            }}.{{ end }}{{ range query (printf "count(count by (pod) (container:memslope_leaking:seconds_to_limit{%s}))
            > 1" $job) }} {{ .Value }} pods leak.{{ end }}{{ range query (printf "topk(1,
            memslope_container_diagnosis_info{%s} and on (pod, container, resource, gpu)
            topk(1, %s))" $job (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])"
            $job)) }}{{ if .Labels.cause }} Cause: {{ .Labels.cause }}: {{ .Labels.evidence
            }}.{{ else }} Likely causes: {{ .Labels.likely }}.{{ end }} Next: {{ .Labels.next_step
            }}{{ end }}'
          runbook_url: docs/runbook.md#memslopeleak
          summary: '{{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            $labels.namespace }}/{{ $labels.workload }}{{ range query (print "topk(1, "
            (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])" $job) ")")
            }}{{ if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process }}
            {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}{{ with .Labels.group
            }} {{ . }}{{ end }}: {{ if eq .Labels.resource "shm" }}/dev/shm{{ else if eq
            .Labels.resource "gpu" }}GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory{{
            else }}host memory{{ end }}{{ end }}{{ $rate := (printf "last_over_time(workload:memslope_worst:slope_bytes_per_second{%s}[1h])"
            $job) }}{{ range query (print $rate " / 2^20 >= 1") }} +{{ printf "%.1f" .Value
            }} MiB/s{{ else }}{{ range query (print $rate " * 3600 / 2^30 >= 1") }} +{{
            printf "%.1f" .Value }} GiB/h{{ else }}{{ range query (print $rate " * 3600
            / 2^20") }} +{{ printf "%.0f" .Value }} MiB/h{{ end }}{{ end }}{{ end }}{{ $onset
            := (printf "last_over_time(workload:memslope_worst:onset_timestamp_seconds{%s}[1h])"
            $job) }}{{ range query (print $onset " > time() - 72000") }} since {{ slice
            (humanizeTimestamp .Value) 11 16 }} UTC{{ else }}{{ range query $onset }} since
            {{ slice (humanizeTimestamp .Value) 0 16 }} UTC{{ end }}{{ end }}{{ $left :=
            (printf "last_over_time(workload:memslope_worst:seconds_to_limit{%s}[1h])" $job)
            }}{{ range query (print $left " < 120") }}, limit in {{ printf "%.0f" .Value
            }} s{{ else }}{{ range query (print $left " / 60 < 90") }}, limit in {{ printf
            "%.0f" .Value }} min{{ else }}{{ range query (print $left " / 3600 < 48") }},
            limit in {{ printf "%.2g" .Value }} h{{ else }}{{ range query (print $left "
            / 86400 < 1e5") }}, limit in {{ printf "%.0f" .Value }} days{{ end }}{{ end
            }}{{ end }}{{ end }}'
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (container:memslope_leaking:seconds_to_limit)
          or
          (
            min by (cluster, namespace, workload, workload_kind) (min_over_time(container:memslope_leaking:seconds_to_limit[2m]))
            or
            group by (cluster, namespace, workload, workload_kind) (
              last_over_time(workload:memslope_worst:timestamp[1h]) and on (cluster, namespace, pod) up{job="memslope-sidecar"} == 0
            )
          )
          and on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"MemslopeLeak", alertstate="firing"}
        for: 1m
        labels:
          severity: warning
      - alert: MemslopeLeakNearLimit
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: 'At this rate the job dies within hours. See that it has a recent
            checkpoint. {{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            range query (print "topk(1, " (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])"
            $job) ")") }}The worst is {{ if .Labels.process }}{{ with .Labels.group }}the
            {{ . }} of {{ end }}{{ .Labels.process }} (pid {{ .Labels.pid }}) {{ end }}in
            {{ with .Labels.container }}container {{ . }} of {{ end }}pod {{ .Labels.pod
            }}.{{ end }}{{ range query (printf "count(count by (pod) (container:memslope_leaking:seconds_to_limit{%s}))
            > 1" $job) }} {{ .Value }} pods leak.{{ end }}{{ range query (printf "topk(1,
            memslope_container_diagnosis_info{%s} and on (pod, container, resource, gpu)
            topk(1, %s))" $job (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])"
            $job)) }}{{ if .Labels.cause }} Cause: {{ .Labels.cause }}: {{ .Labels.evidence
            }}.{{ else }} Likely causes: {{ .Labels.likely }}.{{ end }} Next: {{ .Labels.next_step
            }}{{ end }}'
          runbook_url: docs/runbook.md#memslopeleaknearlimit
          summary: '{{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            $labels.namespace }}/{{ $labels.workload }}{{ range query (print "topk(1, "
            (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])" $job) ")")
            }}{{ if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process }}
            {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}{{ with .Labels.group
            }} {{ . }}{{ end }}: {{ if eq .Labels.resource "shm" }}/dev/shm{{ else if eq
            .Labels.resource "gpu" }}GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory{{
            else }}host memory{{ end }}{{ end }}{{ $rate := (printf "last_over_time(workload:memslope_worst:slope_bytes_per_second{%s}[1h])"
            $job) }}{{ range query (print $rate " / 2^20 >= 1") }} +{{ printf "%.1f" .Value
            }} MiB/s{{ else }}{{ range query (print $rate " * 3600 / 2^30 >= 1") }} +{{
            printf "%.1f" .Value }} GiB/h{{ else }}{{ range query (print $rate " * 3600
            / 2^20") }} +{{ printf "%.0f" .Value }} MiB/h{{ end }}{{ end }}{{ end }}{{ $onset
            := (printf "last_over_time(workload:memslope_worst:onset_timestamp_seconds{%s}[1h])"
            $job) }}{{ range query (print $onset " > time() - 72000") }} since {{ slice
            (humanizeTimestamp .Value) 11 16 }} UTC{{ else }}{{ range query $onset }} since
            {{ slice (humanizeTimestamp .Value) 0 16 }} UTC{{ end }}{{ end }}{{ $left :=
            (printf "last_over_time(workload:memslope_worst:seconds_to_limit{%s}[1h])" $job)
            }}{{ range query (print $left " < 120") }}, limit in {{ printf "%.0f" .Value
            }} s{{ else }}{{ range query (print $left " / 60 < 90") }}, limit in {{ printf
            "%.0f" .Value }} min{{ else }}{{ range query (print $left " / 3600 < 48") }},
            limit in {{ printf "%.2g" .Value }} h{{ else }}{{ range query (print $left "
            / 86400 < 1e5") }}, limit in {{ printf "%.0f" .Value }} days{{ end }}{{ end
            }}{{ end }}{{ end }}'
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (container:memslope_leaking:seconds_to_limit) < 14400
          or
          (
            min by (cluster, namespace, workload, workload_kind) (min_over_time(container:memslope_leaking:seconds_to_limit[2m])) < 1.5 * 14400
            or
            group by (cluster, namespace, workload, workload_kind) (
              last_over_time(workload:memslope_worst:timestamp[1h]) and on (cluster, namespace, pod) up{job="memslope-sidecar"} == 0
            )
          )
          and on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"MemslopeLeakNearLimit", alertstate="firing"}
        for: 1m
        labels:
          severity: critical
      - alert: MemslopeLimitImminent
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: 'At this rate the job dies within minutes. Have it write a checkpoint,
            or raise its limit. {{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            range query (print "topk(1, " (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])"
            $job) ")") }}The worst is {{ if .Labels.process }}{{ with .Labels.group }}the
            {{ . }} of {{ end }}{{ .Labels.process }} (pid {{ .Labels.pid }}) {{ end }}in
            {{ with .Labels.container }}container {{ . }} of {{ end }}pod {{ .Labels.pod
            }}.{{ end }}{{ range query (printf "count(count by (pod) (container:memslope_leaking:seconds_to_limit{%s}))
            > 1" $job) }} {{ .Value }} pods leak.{{ end }}{{ range query (printf "topk(1,
            memslope_container_diagnosis_info{%s} and on (pod, container, resource, gpu)
            topk(1, %s))" $job (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])"
            $job)) }}{{ if .Labels.cause }} Cause: {{ .Labels.cause }}: {{ .Labels.evidence
            }}.{{ else }} Likely causes: {{ .Labels.likely }}.{{ end }} Next: {{ .Labels.next_step
            }}{{ end }}'
          runbook_url: docs/runbook.md#memslopelimitimminent
          summary: '{{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            $labels.namespace }}/{{ $labels.workload }}{{ range query (print "topk(1, "
            (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])" $job) ")")
            }}{{ if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process }}
            {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}{{ with .Labels.group
            }} {{ . }}{{ end }}: {{ if eq .Labels.resource "shm" }}/dev/shm{{ else if eq
            .Labels.resource "gpu" }}GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory{{
            else }}host memory{{ end }}{{ end }}{{ $rate := (printf "last_over_time(workload:memslope_worst:slope_bytes_per_second{%s}[1h])"
            $job) }}{{ range query (print $rate " / 2^20 >= 1") }} +{{ printf "%.1f" .Value
            }} MiB/s{{ else }}{{ range query (print $rate " * 3600 / 2^30 >= 1") }} +{{
            printf "%.1f" .Value }} GiB/h{{ else }}{{ range query (print $rate " * 3600
            / 2^20") }} +{{ printf "%.0f" .Value }} MiB/h{{ end }}{{ end }}{{ end }}{{ $onset
            := (printf "last_over_time(workload:memslope_worst:onset_timestamp_seconds{%s}[1h])"
            $job) }}{{ range query (print $onset " > time() - 72000") }} since {{ slice
            (humanizeTimestamp .Value) 11 16 }} UTC{{ else }}{{ range query $onset }} since
            {{ slice (humanizeTimestamp .Value) 0 16 }} UTC{{ end }}{{ end }}{{ $left :=
            (printf "last_over_time(workload:memslope_worst:seconds_to_limit{%s}[1h])" $job)
            }}{{ range query (print $left " < 120") }}, limit in {{ printf "%.0f" .Value
            }} s{{ else }}{{ range query (print $left " / 60 < 90") }}, limit in {{ printf
            "%.0f" .Value }} min{{ else }}{{ range query (print $left " / 3600 < 48") }},
            limit in {{ printf "%.2g" .Value }} h{{ else }}{{ range query (print $left "
            / 86400 < 1e5") }}, limit in {{ printf "%.0f" .Value }} days{{ end }}{{ end
            }}{{ end }}{{ end }}'
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (container:memslope_imminent:seconds_to_limit)
          or
          (
            min by (cluster, namespace, workload, workload_kind) (min_over_time(container:memslope_imminent:seconds_to_limit[2m]))
            or
            group by (cluster, namespace, workload, workload_kind) (
              last_over_time(workload:memslope_worst:timestamp[1h]) and on (cluster, namespace, pod) up{job="memslope-sidecar"} == 0
            )
          )
          and on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"MemslopeLimitImminent", alertstate="firing"}
        for: 1m
        labels:
          severity: critical
      - alert: MemslopeStartsNearLimit
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: 'The job has just started, and may be loading. If that does not end
            within minutes, it dies. {{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            range query (print "topk(1, " (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])"
            $job) ")") }}The worst is {{ if .Labels.process }}{{ with .Labels.group }}the
            {{ . }} of {{ end }}{{ .Labels.process }} (pid {{ .Labels.pid }}) {{ end }}in
            {{ with .Labels.container }}container {{ . }} of {{ end }}pod {{ .Labels.pod
            }}.{{ end }}{{ range query (printf "count(count by (pod) (container:memslope_leaking:seconds_to_limit{%s}))
            > 1" $job) }} {{ .Value }} pods leak.{{ end }}{{ range query (printf "topk(1,
            memslope_container_diagnosis_info{%s} and on (pod, container, resource, gpu)
            topk(1, %s))" $job (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])"
            $job)) }}{{ if .Labels.cause }} Cause: {{ .Labels.cause }}: {{ .Labels.evidence
            }}.{{ else }} Likely causes: {{ .Labels.likely }}.{{ end }} Next: {{ .Labels.next_step
            }}{{ end }}'
          runbook_url: docs/runbook.md#memslopestartsnearlimit
          summary: '{{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            $labels.namespace }}/{{ $labels.workload }}{{ range query (print "topk(1, "
            (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])" $job) ")")
            }}{{ if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process }}
            {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}{{ with .Labels.group
            }} {{ . }}{{ end }}: {{ if eq .Labels.resource "shm" }}/dev/shm{{ else if eq
            .Labels.resource "gpu" }}GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory{{
            else }}host memory{{ end }}{{ end }}{{ $rate := (printf "last_over_time(workload:memslope_worst:slope_bytes_per_second{%s}[1h])"
            $job) }}{{ range query (print $rate " / 2^20 >= 1") }} +{{ printf "%.1f" .Value
            }} MiB/s{{ else }}{{ range query (print $rate " * 3600 / 2^30 >= 1") }} +{{
            printf "%.1f" .Value }} GiB/h{{ else }}{{ range query (print $rate " * 3600
            / 2^20") }} +{{ printf "%.0f" .Value }} MiB/h{{ end }}{{ end }}{{ end }}{{ $onset
            := (printf "last_over_time(workload:memslope_worst:onset_timestamp_seconds{%s}[1h])"
            $job) }}{{ range query (print $onset " > time() - 72000") }} since {{ slice
            (humanizeTimestamp .Value) 11 16 }} UTC{{ else }}{{ range query $onset }} since
            {{ slice (humanizeTimestamp .Value) 0 16 }} UTC{{ end }}{{ end }}{{ $left :=
            (printf "last_over_time(workload:memslope_worst:seconds_to_limit{%s}[1h])" $job)
            }}{{ range query (print $left " < 120") }}, limit in {{ printf "%.0f" .Value
            }} s{{ else }}{{ range query (print $left " / 60 < 90") }}, limit in {{ printf
            "%.0f" .Value }} min{{ else }}{{ range query (print $left " / 3600 < 48") }},
            limit in {{ printf "%.2g" .Value }} h{{ else }}{{ range query (print $left "
            / 86400 < 1e5") }}, limit in {{ printf "%.0f" .Value }} days{{ end }}{{ end
            }}{{ end }}{{ end }}'
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (container:memslope_starting:seconds_to_limit)
          or
          (
            min by (cluster, namespace, workload, workload_kind) (min_over_time(container:memslope_starting:seconds_to_limit[2m]))
            or
            group by (cluster, namespace, workload, workload_kind) (
              last_over_time(workload:memslope_worst:timestamp[1h]) and on (cluster, namespace, pod) up{job="memslope-sidecar"} == 0
            )
          )
          and on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"MemslopeStartsNearLimit", alertstate="firing"}
        for: 1m
        labels:
          severity: warning
      - alert: MemslopeOOMKilled
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: '{{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            if query (printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))
            and on (pod, container, resource) label_replace(max_over_time(container:memslope_oom_killed:timestamp{%s}[10m]),
            ''resource'', ''host'', '''', '''')" $job $job) }}Last finding:{{ range query
            (print "topk(1, " (printf "last_over_time(workload:memslope_worst:timestamp{%s}[1h])"
            $job) ")") }}{{ if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process
            }} {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}{{ with .Labels.group
            }} {{ . }}{{ end }}: {{ if eq .Labels.resource "shm" }}/dev/shm{{ else if eq
            .Labels.resource "gpu" }}GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory{{
            else }}host memory{{ end }}{{ end }}{{ $rate := (printf "last_over_time(workload:memslope_worst:slope_bytes_per_second{%s}[1h])"
            $job) }}{{ range query (print $rate " / 2^20 >= 1") }} +{{ printf "%.1f" .Value
            }} MiB/s{{ else }}{{ range query (print $rate " * 3600 / 2^30 >= 1") }} +{{
            printf "%.1f" .Value }} GiB/h{{ else }}{{ range query (print $rate " * 3600
            / 2^20") }} +{{ printf "%.0f" .Value }} MiB/h{{ end }}{{ end }}{{ end }}{{ $onset
            := (printf "last_over_time(workload:memslope_worst:onset_timestamp_seconds{%s}[1h])"
            $job) }}{{ range query (print $onset " > time() - 72000") }} since {{ slice
            (humanizeTimestamp .Value) 11 16 }} UTC{{ else }}{{ range query $onset }} since
            {{ slice (humanizeTimestamp .Value) 0 16 }} UTC{{ end }}{{ end }}. {{ end }}The
            agent''s log, or the sidecar''s termination message in `kubectl describe pod`,
            has what grew.'
          runbook_url: docs/runbook.md#memslopeoomkilled
          summary: '{{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            $labels.namespace }}/{{ $labels.workload }}: OOM-killed after growing{{ range
            query (printf "topk(1, max_over_time(container:memslope_oom_killed:timestamp{%s}[10m]))"
            $job) }}, in container {{ .Labels.container }} of pod {{ .Labels.pod }}{{ end
            }}'
        expr: group by (cluster, namespace, workload, workload_kind) (max_over_time(container:memslope_oom_killed:timestamp[10m]))
        labels:
          severity: critical
  - name: memslope-blindness
    rules:
      - expr: |-
          group by (cluster, namespace, job, pod) (
            up{job=~"memslope-(sidecar|node)", action!="ignore"}
            and avg_over_time(up{job=~"memslope-(sidecar|node)"}[5m]) < 0.3
            and up{job=~"memslope-(sidecar|node)"} offset 5m
            unless on (cluster, namespace, pod) kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1
          )
        record: pod:memslope_agent_down:info
      - alert: MemslopeAgentDown
        annotations:
          dashboard_url: /d/memslope-fleet
          description: '{{ $where := printf "cluster=%q,namespace=%q" $labels.cluster $labels.namespace
            }}{{ range query (printf "topk(1, pod:memslope_agent_down:info{%s,job=%q})"
            $where $labels.job) }}One is in pod {{ .Labels.pod }}. {{ end }}Check its log,
            and any NetworkPolicy between it and Prometheus.'
          runbook_url: docs/runbook.md#memslopeagentdown
          summary: '{{ $labels.namespace }}: {{ $value }} {{ if eq $labels.job "memslope-node"
            }}node agent{{ else }}sidecar{{ end }}{{ if gt $value 1.0 }}s{{ end }} cannot
            be scraped, so leaks there go unseen'
        expr: count by (cluster, namespace, job) (pod:memslope_agent_down:info)
        labels:
          severity: warning
      - expr: |-
          group by (cluster, namespace, workload, workload_kind, pod, source, reason) (
            (
              memslope_source_gap{severity="failing"}
              or memslope_source_gap{reason="left-to-node"}
              or on (cluster, namespace, pod, source) memslope_source_up{source=~"procfs|kubernetes"} == 0
            )
            unless on (cluster, namespace, pod, source) memslope_source_up{job="memslope-node"} == 1
            unless on (cluster, namespace, workload, workload_kind) memslope_source_up{action="ignore"}
          )
        record: pod:memslope_blind:info
      - alert: MemslopeSourceFailing
        annotations:
          dashboard_url: /d/memslope-fleet
          description: '{{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            range query (printf "topk(1, last_over_time(pod:memslope_blind:info{%s}[2m]))"
            $job) }}Pods affected: {{ $value }}, such as {{ .Labels.pod }}. {{ end }}The
            agent''s log has the cause and the fix.'
          runbook_url: docs/runbook.md#memslopesourcefailing
          summary: '{{ $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q"
            $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}{{
            range query (printf "topk(1, last_over_time(pod:memslope_blind:info{%s}[2m]))"
            $job) }}{{ .Labels.namespace }}/{{ or .Labels.workload .Labels.pod }}: {{ .Labels.source
            }} cannot be read ({{ or .Labels.reason "no answer" }}), so leaks can go unseen{{
            end }}'
        expr: |-
          count by (cluster, namespace, workload, workload_kind) (
            count by (cluster, namespace, workload, workload_kind, pod) (
              pod:memslope_blind:info
              or last_over_time(pod:memslope_blind:info[2m])
              and on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"MemslopeSourceFailing", alertstate="firing"}
            )
          )
        for: 5m
        labels:
          severity: warning
      - expr: max by (cluster, namespace, workload, workload_kind) (label_replace(memslope_injector_missed_pods,
          "namespace", "$1", "pod_namespace", "(.*)"))
        record: workload:memslope_injector_missed_pods:max
      - alert: MemslopeSidecarMissing
        annotations:
          dashboard_url: /d/memslope-fleet
          description: They started before the label was set or while the injector was down,
            or the injector's log says why not.
          runbook_url: docs/runbook.md#memslopesidecarmissing
          summary: '{{ $labels.namespace }}/{{ $labels.workload }}: {{ $value }} opted-in
            pod{{ if gt $value 1.0 }}s run{{ else }} runs{{ end }} without the sidecar,
            so leaks there go unseen'
        expr: |-
          (
            workload:memslope_injector_missed_pods:max - count by (cluster, namespace, workload, workload_kind) (memslope_source_up{job="memslope-node", source="procfs"})
            or workload:memslope_injector_missed_pods:max
          ) > 0
          unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
        for: 5m
        labels:
          severity: warning
      - alert: MemslopeSidecarsNotScraped
        annotations:
          dashboard_url: /d/memslope-fleet
          description: Check that it has the job memslope-sidecar, and may list and watch
            that namespace's pods.
          runbook_url: docs/runbook.md#memslopesidecarsnotscraped
          summary: '{{ $labels.namespace }}: Prometheus knows none of the sidecars that
            run there, so leaks there go unseen'
        expr: |-
          max by (cluster, namespace) (label_replace(memslope_injector_sidecar_pods, "namespace", "$1", "pod_namespace", "(.*)"))
          unless on (cluster, namespace) up{job="memslope-sidecar"}
        for: 5m
        labels:
          severity: warning
      - alert: MemslopeSidecarBlocksPod
        annotations:
          dashboard_url: /d/memslope-fleet
          description: '{{ $where := printf "cluster=%q,namespace=%q" $labels.cluster $labels.namespace
            }}{{ range query (printf "topk(1, kube_pod_init_container_status_waiting_reason{%s,container=''memslope'',reason!=''PodInitializing''}
            == 1)" $where) }}Pod {{ .Labels.pod }} has {{ .Labels.reason }}. {{ end }}Mend
            that, or take the label off and make the pods again.'
          runbook_url: docs/runbook.md#memslopesidecarblockspod
          summary: '{{ $labels.namespace }}: {{ $value }} pod{{ if gt $value 1.0 }}s{{ end
            }} cannot start, because the memslope sidecar cannot'
        expr: |-
          count by (cluster, namespace) (
            count by (cluster, namespace, pod) (
              kube_pod_init_container_status_waiting_reason{container="memslope", reason!="PodInitializing"} == 1
            )
            and on (cluster, namespace, pod) kube_pod_status_phase{phase="Pending"} == 1
          )
        for: 5m
        labels:
          severity: critical
      - alert: MemslopeInjectorDown
        annotations:
          dashboard_url: /d/memslope-fleet
          description: Check the injector's pods, and that Prometheus has the job memslope-injector.
          runbook_url: docs/runbook.md#memslopeinjectordown
          summary: The memslope injector is down or not scraped, so new jobs may start without
            the sidecar
        expr: absent(memslope_injector_ready == 1)
        for: 5m
        labels:
          severity: warning
  - name: memslope-controller
    rules:
      - alert: MemslopeJobCompletedOnEviction
        annotations:
          dashboard_url: /d/memslope-fleet
          description: '`kubectl -n {{ $labels.namespace }} get events --field-selector
            reason=CompletedOnEviction` names it. Nothing is restarted in that namespace
            until a person clears this.'
          runbook_url: docs/runbook.md#memslopejobcompletedoneviction
          summary: '{{ $labels.namespace }}: a job took memslope''s eviction for its completion,
            so its training is probably unfinished'
        expr: |-
          max by (cluster, namespace) (
            label_replace(max_over_time(memslope_controller_halted[2m]), "namespace", "$1", "pod_namespace", "(.*)")
          )
        labels:
          severity: critical
      - alert: MemslopeRestartBreakerOpen
        annotations:
          dashboard_url: /d/memslope-fleet
          description: Look for what they share, such as an image or a driver. `kubectl
            memslope -A` lists them.
          runbook_url: docs/runbook.md#memsloperestartbreakeropen
          summary: So many jobs are near their limit at once that memslope restarts none
        expr: max by (cluster) (max_over_time(memslope_controller_breaker_open[2m])) ==
          1
        for: 1m
        labels:
          severity: warning
      - alert: MemslopeControllerFailing
        annotations:
          dashboard_url: /d/memslope-fleet
          description: Its log and `kubectl memslope` give the cause. Check too that Prometheus
            has the job memslope-controller.
          runbook_url: docs/runbook.md#memslopecontrollerfailing
          summary: The memslope controller is down, failing or not scraped, so leaking pods
            may go unmarked and unrestarted
        expr: max by (cluster) (memslope_controller_up or 0 * memslope_controller_leader)
          == 0
        for: 5m
        labels:
          severity: warning

