# Written by `make generate` from the chart's rules and default values. docs/alerts.md tells how to use others.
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
            or
            1e12 * max by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (memslope_container_leaking{resource="fds"} == 1)
          )
          unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
        record: container:memslope_leaking:seconds_to_limit
      - expr: |-
          min by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (
            (
              memslope_container_time_to_limit_seconds and memslope_container_leaking == 1
              or
              memslope_container_time_to_limit_seconds unless memslope_container_time_to_limit_seconds > (time() - memslope_container_growth_onset_timestamp_seconds)
              or
              memslope_container_time_to_limit_seconds unless memslope_container_time_to_limit_seconds > 1.5 * (time() - memslope_container_growth_onset_timestamp_seconds)
              and on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"Memslope(LimitImminent|StartsNearLimit)", alertstate="firing"}
            )
            unless memslope_container_risk
          )
        record: container:memslope_fallback_trusted:seconds_to_limit
      - expr: |-
          (
            min by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (
              memslope_container_time_to_limit_seconds
              and (memslope_container_risk == 2 or memslope_container_forecast_trusted == 1)
            )
            or container:memslope_fallback_trusted:seconds_to_limit
          )
          unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
        record: container:memslope_trusted:seconds_to_limit
      - expr: |-
          container:memslope_leaking:seconds_to_limit and container:memslope_trusted:seconds_to_limit < 14400
          or
          container:memslope_leaking:seconds_to_limit and container:memslope_trusted:seconds_to_limit < 1.5 * 14400
          and on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"MemslopeLeakNearLimit", alertstate="firing"}
        record: container:memslope_near:seconds_to_limit
      - expr: |-
          container:memslope_trusted:seconds_to_limit < 600
          or
          container:memslope_trusted:seconds_to_limit < 1.5 * 600
          and on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"Memslope(LimitImminent|StartsNearLimit)", alertstate="firing"}
        record: container:memslope_closing:seconds_to_limit
      - expr: |-
          container:memslope_closing:seconds_to_limit unless container:memslope_leaking:seconds_to_limit
          and on (cluster, namespace, workload, workload_kind, pod, container) time() - memslope_container_start_time_seconds < 600
        record: container:memslope_starting:seconds_to_limit
      - expr: container:memslope_closing:seconds_to_limit unless container:memslope_starting:seconds_to_limit
        record: container:memslope_imminent:seconds_to_limit
      - expr: |-
          bottomk by (cluster, namespace, workload, workload_kind) (1, container:memslope_imminent:seconds_to_limit or container:memslope_near:seconds_to_limit)
          or on (cluster, namespace, workload, workload_kind)
          bottomk by (cluster, namespace, workload, workload_kind) (1,
            container:memslope_starting:seconds_to_limit or on (cluster, namespace, workload, workload_kind) container:memslope_leaking:seconds_to_limit
          )
          unless on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"Memslope(LeakNearLimit|LimitImminent)", alertstate="firing"}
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
          unless on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) memslope_container_suspect_slope_bytes_per_second
        record: process:memslope_fallback_candidate:slope_bytes_per_second
      - expr: |-
          topk by (cluster, namespace, workload, workload_kind) (1,
            process:memslope_fallback_candidate:slope_bytes_per_second
            and on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu, pid, process, rank, group) (memslope_process_leaking{role!="worker"} == 1 or memslope_group_leaking == 1)
          )
          or on (cluster, namespace, workload, workload_kind)
          topk by (cluster, namespace, workload, workload_kind) (1, process:memslope_fallback_candidate:slope_bytes_per_second)
        record: process:memslope_fallback_suspect:slope_bytes_per_second
      - expr: |-
          max by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu, pid, process, rank, group) (memslope_container_suspect_slope_bytes_per_second{pid!=""})
          and on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) container:memslope_worst:seconds_to_limit
          or process:memslope_fallback_suspect:slope_bytes_per_second
        record: process:memslope_suspect:slope_bytes_per_second
      - expr: topk by (cluster, namespace, workload, workload_kind) (1, process:memslope_suspect:slope_bytes_per_second)
        record: process:memslope_worst:slope_bytes_per_second
      - expr: |-
          topk by (cluster, namespace, workload, workload_kind) (1,
            max by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu, pid, process, rank, group) (memslope_container_fds_slope_per_second)
            and on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) container:memslope_worst:seconds_to_limit
          )
        record: process:memslope_worst:fds_per_second
      - expr: |-
          time() + 0 * (
            process:memslope_worst:slope_bytes_per_second or process:memslope_worst:fds_per_second
            or on (cluster, namespace, workload, workload_kind) container:memslope_worst:seconds_to_limit
          )
        record: workload:memslope_worst:timestamp
      - expr: min by (cluster, namespace, workload, workload_kind) (container:memslope_worst:seconds_to_limit)
        record: workload:memslope_worst:seconds_to_limit
      - expr: |-
          max by (cluster, namespace, workload, workload_kind) (
            process:memslope_worst:slope_bytes_per_second or on (cluster, namespace, workload, workload_kind) container:memslope_worst:slope_bytes_per_second
          )
        record: workload:memslope_worst:slope_bytes_per_second
      - expr: max by (cluster, namespace, workload, workload_kind) (process:memslope_worst:fds_per_second)
        record: workload:memslope_worst:fds_per_second
      - expr: |-
          min by (cluster, namespace, workload, workload_kind) (
            memslope_container_growth_onset_timestamp_seconds and on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) container:memslope_worst:seconds_to_limit
          )
        record: workload:memslope_worst:onset_timestamp_seconds
      - expr: |-
          group by (cluster, namespace, workload, workload_kind, pod, container) (
            container:memslope_leaking:seconds_to_limit{resource!~"gpu|fds"}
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
            or
            last_over_time(memslope_container_death_timestamp_seconds{kind="oom-kill", certain="true", pattern="", action!="ignore"}[5m]) > time() - 5 * 60
            unless on (cluster, namespace, pod, container)
            last_over_time(memslope_container_death_timestamp_seconds{pattern=~"spike|too-small|neighbour", action!="ignore"}[5m]) > time() - 5 * 60
          )
          or
          time() * group by (cluster, namespace, workload, workload_kind, pod, container) (
            last_over_time(memslope_container_death_timestamp_seconds{kind="oom-kill", certain="true", pattern="leak", may_be_load="", action!="ignore"}[5m]) > time() - 5 * 60
          )
          unless on (cluster, namespace, workload, workload_kind) last_over_time(workload:memslope_ignored:info[15m])
        record: container:memslope_oom_killed:timestamp
      - expr: |-
          group by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (
            max_over_time(container:memslope_leaking:seconds_to_limit[2m])
            or max_over_time(container:memslope_closing:seconds_to_limit[2m])
          )
        record: container:memslope_recent:info
      - expr: |-
          max by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (memslope_container_risk) and container:memslope_recent:info
          or
          0 * container:memslope_recent:info{resource="fds"} and on (cluster, namespace, workload, workload_kind, pod, container) memslope_container_risk{resource="host"}
        record: container:memslope_recent:risk
      - expr: |-
          max by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (memslope_container_forecast_trusted) and container:memslope_recent:info
          or container:memslope_recent:risk == 0
        record: container:memslope_recent:forecast_trusted
      - alert: MemslopeLeak
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: |-
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $worst := printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))" $job | query }}
            {{- $fds := false }}{{ range $worst }}{{ $fds = eq .Labels.resource "fds" }}{{ end }}
            {{- if $fds }}The job's count of open file descriptors{{ else }}The job's memory{{ end }} keeps growing and is not levelling off, which usually means a leak.
            {{- range $worst }}
            {{- $memory := printf "%s,pod=%q,container=%q,resource=%q,gpu=%q" $job .Labels.pod .Labels.container .Labels.resource .Labels.gpu }}
            {{- if printf "max(memslope_container_forecast_trusted{%s}) == 0" $memory | query }}
            {{- if printf "max(memslope_job_end_timestamp_seconds{%s}) - time() < min(memslope_container_time_to_limit_seconds{%s})" $job $memory | query }} The job should end before it reaches the limit.
            {{- else }} The evidence does not yet show that the job will reach the limit.{{ end }}
            {{- end }}
            {{- end }}
            {{- range $worst }} Most affected:
            {{- if .Labels.process }} {{ with .Labels.group }}the {{ . }} of {{ end }}{{ .Labels.process }} (pid {{ .Labels.pid }}) in{{ end }}
            {{- with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}.
            {{- $memory := printf "pod=%q,container=%q,resource=%q,gpu=%q" .Labels.pod .Labels.container .Labels.resource .Labels.gpu }}
            {{- $in := "" }}{{ with .Labels.container }}{{ $in = print " -c " . }}{{ end }}
            {{- $attach := printf "`kubectl memslope -n %s %s --attach%s`" $labels.namespace .Labels.pod $in }}
            {{- $cause := "" }}{{ $line := "" }}{{ $step := "" }}
            {{- if $fds }}{{ $step = " Close the files, sockets or pipes that it leaves open. A higher `ulimit -n` only buys time." }}{{ end }}
            {{- range printf "topk(1, memslope_container_diagnosis_info{%s,%s})" $job $memory | query }}
            {{- $cause = .Labels.cause }}{{ $line = .Labels.code_location }}
            {{- with .Labels.next_step }}{{ $step = print " " . | reReplaceAll `^ Run it with the probe.*| State PYTHONPATH[^.]*\.| [^.]*--(attach|probe)[^.]*\.` "" }}{{ end }}
            {{- if $cause }} Cause: {{ $cause }}: {{ .Labels.evidence }}.
            {{- else }} Likely causes: {{ .Labels.likely }}.{{ with $line }} Line: {{ . }}.{{ end }}{{ end }}
            {{- end }} Next step:
            {{- if not $cause }} For a Python job, run {{ $attach }} to find the cause.{{ $step }}
            {{- else }}{{ $step }}
            {{- if not (or $line (eq $cause "allocator-fragmentation" "worker-copy-on-write")) }} For a Python job, run {{ $attach }} to find the line.{{ end }}
            {{- end }}
            {{- end }}
            {{- range printf "count(count by (pod) (container:memslope_leaking:seconds_to_limit{%s})) > 1" $job | query }} {{ .Value }} pods are leaking.{{ end }}
          runbook_url: docs/runbook.md#memslopeleak
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $worst := printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))" $job | query }}
            {{- $fds := false }}{{ range $worst }}{{ $fds = eq .Labels.resource "fds" }}{{ end }}
            {{- range $worst }}
            {{- if .Labels.rank }} rank {{ .Labels.rank }}
            {{- else if .Labels.process }} {{ .Labels.process }}
            {{- else }} pod {{ .Labels.pod }}{{ end }}
            {{- with .Labels.group }} {{ . }}{{ end }}:
            {{- if eq .Labels.resource "shm" }} /dev/shm
            {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory
            {{- else if $fds }} open file descriptors
            {{- else }} host memory{{ end }}
            {{- end }}
            {{- if $fds }}
            {{- range printf "3600 * last_over_time(workload:memslope_worst:fds_per_second{%s}[1h])" $job | query }} +{{ humanize .Value }}/h{{ end }}
            {{- else }}
            {{- range printf "3600 * last_over_time(workload:memslope_worst:slope_bytes_per_second{%s}[1h])" $job | query }} +{{ humanize1024 .Value }}B/h{{ end }}
            {{- end }}
            {{- range printf "last_over_time(workload:memslope_worst:onset_timestamp_seconds{%s}[1h])" $job | query }} since {{ slice (humanizeTimestamp .Value) 0 16 }} UTC{{ end }}
            {{- range printf "round(last_over_time(workload:memslope_worst:seconds_to_limit{%s}[1h])) < 1e10" $job | query }}, limit in
            {{- " " }}{{ humanizeDuration .Value | reReplaceAll `^(\S+ \S+) .*` "$1" }}{{ end }}
            {{- range printf "max(last_over_time(memslope_container_death_timestamp_seconds{%s,certain='true'}[5m])) > time() - 300" $job | query }}. A process died of memory at {{ slice (humanizeTimestamp .Value) 11 16 }} UTC{{ end }}
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (container:memslope_leaking:seconds_to_limit)
          or
          (
            min by (cluster, namespace, workload, workload_kind) (
              min_over_time(container:memslope_leaking:seconds_to_limit[2m])
              unless container:memslope_recent:risk == 0
            )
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
          description: |-
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $worst := printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))" $job | query }}
            {{- $fds := false }}{{ range $worst }}{{ $fds = eq .Labels.resource "fds" }}{{ end }}
            {{- "At this rate the job runs out of" }} {{ if $fds }}file descriptors{{ else }}memory{{ end }} within hours. Check that it has a recent checkpoint.
            {{- range $worst }} Most affected:
            {{- if .Labels.process }} {{ with .Labels.group }}the {{ . }} of {{ end }}{{ .Labels.process }} (pid {{ .Labels.pid }}) in{{ end }}
            {{- with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}.
            {{- $memory := printf "pod=%q,container=%q,resource=%q,gpu=%q" .Labels.pod .Labels.container .Labels.resource .Labels.gpu }}
            {{- $in := "" }}{{ with .Labels.container }}{{ $in = print " -c " . }}{{ end }}
            {{- $attach := printf "`kubectl memslope -n %s %s --attach%s`" $labels.namespace .Labels.pod $in }}
            {{- $cause := "" }}{{ $line := "" }}{{ $step := "" }}
            {{- if $fds }}{{ $step = " Close the files, sockets or pipes that it leaves open. A higher `ulimit -n` only buys time." }}{{ end }}
            {{- range printf "topk(1, memslope_container_diagnosis_info{%s,%s})" $job $memory | query }}
            {{- $cause = .Labels.cause }}{{ $line = .Labels.code_location }}
            {{- with .Labels.next_step }}{{ $step = print " " . | reReplaceAll `^ Run it with the probe.*| State PYTHONPATH[^.]*\.| [^.]*--(attach|probe)[^.]*\.` "" }}{{ end }}
            {{- if $cause }} Cause: {{ $cause }}: {{ .Labels.evidence }}.
            {{- else }} Likely causes: {{ .Labels.likely }}.{{ with $line }} Line: {{ . }}.{{ end }}{{ end }}
            {{- end }} Next step:
            {{- if not $cause }} For a Python job, run {{ $attach }} to find the cause.{{ $step }}
            {{- else }}{{ $step }}
            {{- if not (or $line (eq $cause "allocator-fragmentation" "worker-copy-on-write")) }} For a Python job, run {{ $attach }} to find the line.{{ end }}
            {{- end }}
            {{- end }}
            {{- range printf "count(count by (pod) (container:memslope_leaking:seconds_to_limit{%s})) > 1" $job | query }} {{ .Value }} pods are leaking.{{ end }}
          runbook_url: docs/runbook.md#memslopeleaknearlimit
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $worst := printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))" $job | query }}
            {{- $fds := false }}{{ range $worst }}{{ $fds = eq .Labels.resource "fds" }}{{ end }}
            {{- range $worst }}
            {{- if .Labels.rank }} rank {{ .Labels.rank }}
            {{- else if .Labels.process }} {{ .Labels.process }}
            {{- else }} pod {{ .Labels.pod }}{{ end }}
            {{- with .Labels.group }} {{ . }}{{ end }}:
            {{- if eq .Labels.resource "shm" }} /dev/shm
            {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory
            {{- else if $fds }} open file descriptors
            {{- else }} host memory{{ end }}
            {{- end }}
            {{- if $fds }}
            {{- range printf "3600 * last_over_time(workload:memslope_worst:fds_per_second{%s}[1h])" $job | query }} +{{ humanize .Value }}/h{{ end }}
            {{- else }}
            {{- range printf "3600 * last_over_time(workload:memslope_worst:slope_bytes_per_second{%s}[1h])" $job | query }} +{{ humanize1024 .Value }}B/h{{ end }}
            {{- end }}
            {{- range printf "last_over_time(workload:memslope_worst:onset_timestamp_seconds{%s}[1h])" $job | query }} since {{ slice (humanizeTimestamp .Value) 0 16 }} UTC{{ end }}
            {{- range printf "round(last_over_time(workload:memslope_worst:seconds_to_limit{%s}[1h])) < 1e10" $job | query }}, limit in
            {{- " " }}{{ humanizeDuration .Value | reReplaceAll `^(\S+ \S+) .*` "$1" }}{{ end }}
            {{- range printf "max(last_over_time(memslope_container_death_timestamp_seconds{%s,certain='true'}[5m])) > time() - 300" $job | query }}. A process died of memory at {{ slice (humanizeTimestamp .Value) 11 16 }} UTC{{ end }}
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (container:memslope_near:seconds_to_limit)
          or
          (
            min by (cluster, namespace, workload, workload_kind) (
              min_over_time(container:memslope_near:seconds_to_limit[2m])
              unless container:memslope_recent:forecast_trusted == 0
            )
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
          description: |-
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $worst := printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))" $job | query }}
            {{- $fds := false }}{{ range $worst }}{{ $fds = eq .Labels.resource "fds" }}{{ end }}
            {{- if $fds }}At this rate the job runs out of file descriptors within minutes. Have it write a checkpoint.
            {{- else }}At this rate the job runs out of memory within minutes. Have it write a checkpoint, or raise its memory limit.{{ end }}
            {{- range $worst }} Most affected:
            {{- if .Labels.process }} {{ with .Labels.group }}the {{ . }} of {{ end }}{{ .Labels.process }} (pid {{ .Labels.pid }}) in{{ end }}
            {{- with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}.
            {{- $memory := printf "pod=%q,container=%q,resource=%q,gpu=%q" .Labels.pod .Labels.container .Labels.resource .Labels.gpu }}
            {{- $in := "" }}{{ with .Labels.container }}{{ $in = print " -c " . }}{{ end }}
            {{- $attach := printf "`kubectl memslope -n %s %s --attach%s`" $labels.namespace .Labels.pod $in }}
            {{- $cause := "" }}{{ $line := "" }}{{ $step := "" }}
            {{- if $fds }}{{ $step = " Close the files, sockets or pipes that it leaves open. A higher `ulimit -n` only buys time." }}{{ end }}
            {{- range printf "topk(1, memslope_container_diagnosis_info{%s,%s})" $job $memory | query }}
            {{- $cause = .Labels.cause }}{{ $line = .Labels.code_location }}
            {{- with .Labels.next_step }}{{ $step = print " " . | reReplaceAll `^ Run it with the probe.*| State PYTHONPATH[^.]*\.| [^.]*--(attach|probe)[^.]*\.` "" }}{{ end }}
            {{- if $cause }} Cause: {{ $cause }}: {{ .Labels.evidence }}.
            {{- else }} Likely causes: {{ .Labels.likely }}.{{ with $line }} Line: {{ . }}.{{ end }}{{ end }}
            {{- end }} Next step:
            {{- if not $cause }} For a Python job, run {{ $attach }} to find the cause.{{ $step }}
            {{- else }}{{ $step }}
            {{- if not (or $line (eq $cause "allocator-fragmentation" "worker-copy-on-write")) }} For a Python job, run {{ $attach }} to find the line.{{ end }}
            {{- end }}
            {{- end }}
            {{- range printf "count(count by (pod) (container:memslope_leaking:seconds_to_limit{%s})) > 1" $job | query }} {{ .Value }} pods are leaking.{{ end }}
          runbook_url: docs/runbook.md#memslopelimitimminent
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $worst := printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))" $job | query }}
            {{- $fds := false }}{{ range $worst }}{{ $fds = eq .Labels.resource "fds" }}{{ end }}
            {{- range $worst }}
            {{- if .Labels.rank }} rank {{ .Labels.rank }}
            {{- else if .Labels.process }} {{ .Labels.process }}
            {{- else }} pod {{ .Labels.pod }}{{ end }}
            {{- with .Labels.group }} {{ . }}{{ end }}:
            {{- if eq .Labels.resource "shm" }} /dev/shm
            {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory
            {{- else if $fds }} open file descriptors
            {{- else }} host memory{{ end }}
            {{- end }}
            {{- if $fds }}
            {{- range printf "3600 * last_over_time(workload:memslope_worst:fds_per_second{%s}[1h])" $job | query }} +{{ humanize .Value }}/h{{ end }}
            {{- else }}
            {{- range printf "3600 * last_over_time(workload:memslope_worst:slope_bytes_per_second{%s}[1h])" $job | query }} +{{ humanize1024 .Value }}B/h{{ end }}
            {{- end }}
            {{- range printf "last_over_time(workload:memslope_worst:onset_timestamp_seconds{%s}[1h])" $job | query }} since {{ slice (humanizeTimestamp .Value) 0 16 }} UTC{{ end }}
            {{- range printf "round(last_over_time(workload:memslope_worst:seconds_to_limit{%s}[1h])) < 1e10" $job | query }}, limit in
            {{- " " }}{{ humanizeDuration .Value | reReplaceAll `^(\S+ \S+) .*` "$1" }}{{ end }}
            {{- range printf "max(last_over_time(memslope_container_death_timestamp_seconds{%s,certain='true'}[5m])) > time() - 300" $job | query }}. A process died of memory at {{ slice (humanizeTimestamp .Value) 11 16 }} UTC{{ end }}
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (container:memslope_imminent:seconds_to_limit)
          or
          (
            min by (cluster, namespace, workload, workload_kind) (
              min_over_time(container:memslope_imminent:seconds_to_limit[2m])
              unless container:memslope_recent:forecast_trusted == 0
            )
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
          description: |-
            The job has just started and may still be loading. Unless the growth stops, it runs out of
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $worst := printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))" $job | query }}
            {{- $fds := false }}{{ range $worst }}{{ $fds = eq .Labels.resource "fds" }}{{ end }}
            {{- if $fds }} file descriptors{{ else }} memory{{ end }} within minutes.
            {{- range $worst }} Most affected:
            {{- if .Labels.process }} {{ with .Labels.group }}the {{ . }} of {{ end }}{{ .Labels.process }} (pid {{ .Labels.pid }}) in{{ end }}
            {{- with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}.
            {{- $memory := printf "pod=%q,container=%q,resource=%q,gpu=%q" .Labels.pod .Labels.container .Labels.resource .Labels.gpu }}
            {{- $in := "" }}{{ with .Labels.container }}{{ $in = print " -c " . }}{{ end }}
            {{- $attach := printf "`kubectl memslope -n %s %s --attach%s`" $labels.namespace .Labels.pod $in }}
            {{- $cause := "" }}{{ $line := "" }}{{ $step := "" }}
            {{- if $fds }}{{ $step = " Close the files, sockets or pipes that it leaves open. A higher `ulimit -n` only buys time." }}{{ end }}
            {{- range printf "topk(1, memslope_container_diagnosis_info{%s,%s})" $job $memory | query }}
            {{- $cause = .Labels.cause }}{{ $line = .Labels.code_location }}
            {{- with .Labels.next_step }}{{ $step = print " " . | reReplaceAll `^ Run it with the probe.*| State PYTHONPATH[^.]*\.| [^.]*--(attach|probe)[^.]*\.` "" }}{{ end }}
            {{- if $cause }} Cause: {{ $cause }}: {{ .Labels.evidence }}.
            {{- else }} Likely causes: {{ .Labels.likely }}.{{ with $line }} Line: {{ . }}.{{ end }}{{ end }}
            {{- end }} Next step:
            {{- if not $cause }} For a Python job, run {{ $attach }} to find the cause.{{ $step }}
            {{- else }}{{ $step }}
            {{- if not (or $line (eq $cause "allocator-fragmentation" "worker-copy-on-write")) }} For a Python job, run {{ $attach }} to find the line.{{ end }}
            {{- end }}
            {{- end }}
            {{- range printf "count(count by (pod) (container:memslope_leaking:seconds_to_limit{%s})) > 1" $job | query }} {{ .Value }} pods are leaking.{{ end }}
          runbook_url: docs/runbook.md#memslopestartsnearlimit
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $worst := printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))" $job | query }}
            {{- $fds := false }}{{ range $worst }}{{ $fds = eq .Labels.resource "fds" }}{{ end }}
            {{- range $worst }}
            {{- if .Labels.rank }} rank {{ .Labels.rank }}
            {{- else if .Labels.process }} {{ .Labels.process }}
            {{- else }} pod {{ .Labels.pod }}{{ end }}
            {{- with .Labels.group }} {{ . }}{{ end }}:
            {{- if eq .Labels.resource "shm" }} /dev/shm
            {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory
            {{- else if $fds }} open file descriptors
            {{- else }} host memory{{ end }}
            {{- end }}
            {{- if $fds }}
            {{- range printf "3600 * last_over_time(workload:memslope_worst:fds_per_second{%s}[1h])" $job | query }} +{{ humanize .Value }}/h{{ end }}
            {{- else }}
            {{- range printf "3600 * last_over_time(workload:memslope_worst:slope_bytes_per_second{%s}[1h])" $job | query }} +{{ humanize1024 .Value }}B/h{{ end }}
            {{- end }}
            {{- range printf "last_over_time(workload:memslope_worst:onset_timestamp_seconds{%s}[1h])" $job | query }} since {{ slice (humanizeTimestamp .Value) 0 16 }} UTC{{ end }}
            {{- range printf "round(last_over_time(workload:memslope_worst:seconds_to_limit{%s}[1h])) < 1e10" $job | query }}, limit in
            {{- " " }}{{ humanizeDuration .Value | reReplaceAll `^(\S+ \S+) .*` "$1" }}{{ end }}
            {{- range printf "max(last_over_time(memslope_container_death_timestamp_seconds{%s,certain='true'}[5m])) > time() - 300" $job | query }}. A process died of memory at {{ slice (humanizeTimestamp .Value) 11 16 }} UTC{{ end }}
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (container:memslope_starting:seconds_to_limit)
          or
          (
            min by (cluster, namespace, workload, workload_kind) (
              min_over_time(container:memslope_starting:seconds_to_limit[2m])
              unless container:memslope_recent:forecast_trusted == 0
            )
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
          description: |-
            To see what grew, read the memslope agent's log, or the sidecar's termination message in `kubectl describe pod`.
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $worst := printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))" $job | query }}
            {{- $fds := false }}{{ range $worst }}{{ $fds = eq .Labels.resource "fds" }}{{ end }}
            {{- if printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h])) and on (pod, container, resource) label_replace(max_over_time(container:memslope_oom_killed:timestamp{%s}[10m]), 'resource', 'host', '', '')" $job $job | query }} Last seen in
            {{- range $worst }}
            {{- if .Labels.rank }} rank {{ .Labels.rank }}
            {{- else if .Labels.process }} {{ .Labels.process }}
            {{- else }} pod {{ .Labels.pod }}{{ end }}
            {{- with .Labels.group }} {{ . }}{{ end }}:
            {{- if eq .Labels.resource "shm" }} /dev/shm
            {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory
            {{- else if $fds }} open file descriptors
            {{- else }} host memory{{ end }}
            {{- end }}
            {{- if $fds }}
            {{- range printf "3600 * last_over_time(workload:memslope_worst:fds_per_second{%s}[1h])" $job | query }} +{{ humanize .Value }}/h{{ end }}
            {{- else }}
            {{- range printf "3600 * last_over_time(workload:memslope_worst:slope_bytes_per_second{%s}[1h])" $job | query }} +{{ humanize1024 .Value }}B/h{{ end }}
            {{- end }}
            {{- range printf "last_over_time(workload:memslope_worst:onset_timestamp_seconds{%s}[1h])" $job | query }} since {{ slice (humanizeTimestamp .Value) 0 16 }} UTC{{ end }}
            {{- "." }}{{ end }}
            {{- $kind := `kind="oom-kill"` }}
            {{- $of := print "last_over_time(memslope_container_death_timestamp_seconds{" $job "," $kind }}
            {{- $ranked := printf `80 + %[1]s,process!="",certain="true"}[20m]) or 60 + %[1]s,process!=""}[20m]) or 20 + %[1]s,certain="true"}[20m]) or %[1]s}[20m])` $of }}
            {{- $death := printf "%s}[20m]) > time() - 1200 and topk(1, %s)" $of $ranked | query }}
            {{- range $death }}{{ with .Labels.explanation }} {{ . }}{{ end }}{{ with .Labels.next_step }} Next step: {{ . }}{{ end }}{{ end }}
          runbook_url: docs/runbook.md#memslopeoomkilled
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- "" }}: OOM-killed after its memory grew
            {{- range printf "topk(1, max_over_time(container:memslope_oom_killed:timestamp{%s}[10m]))" $job | query }}, in{{ with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}{{ end }}
        expr: group by (cluster, namespace, workload, workload_kind) (max_over_time(container:memslope_oom_killed:timestamp[10m]))
        labels:
          severity: critical
      - alert: MemslopeDiedOfMemory
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: |-
            A process of the job died
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $kind := `kind!=""` }}
            {{- $of := print "last_over_time(memslope_container_death_timestamp_seconds{" $job "," $kind }}
            {{- $ranked := printf `80 + %[1]s,process!="",certain="true"}[20m]) or 60 + %[1]s,process!=""}[20m]) or 20 + %[1]s,certain="true"}[20m]) or %[1]s}[20m])` $of }}
            {{- $death := printf "%s}[20m]) > time() - 1200 and topk(1, %s)" $of $ranked | query }}
            {{- range $death }}{{ with .Labels.pid }} (pid {{ . }}){{ end }} in{{ with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}.
            {{- else }}
            {{- $killed := printf `last_over_time({__name__=~"kube_pod_container_status_(last_)?terminated_reason",reason="OOMKilled",container!="memslope",cluster=%q,namespace=%q}[15m])` $labels.cluster $labels.namespace }}
            {{- range printf "topk(1, max by (pod, container) (%s) == 1 and on (pod) last_over_time(memslope_source_up{%s}[15m]))" $killed $job | query }} in container {{ .Labels.container }} of pod {{ .Labels.pod }}. Next step: `kubectl memslope -n {{ $labels.namespace }} {{ .Labels.pod }}` shows what is known of it.
            {{- else }}.{{ end }}
            {{- end }}
            {{- range $death }}{{ with .Labels.explanation }} {{ . }}{{ end }}{{ with .Labels.next_step }} Next step: {{ . }}{{ end }}{{ end }}
          runbook_url: docs/runbook.md#memslopediedofmemory
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $kind := `kind!=""` }}
            {{- $of := print "last_over_time(memslope_container_death_timestamp_seconds{" $job "," $kind }}
            {{- $ranked := printf `80 + %[1]s,process!="",certain="true"}[20m]) or 60 + %[1]s,process!=""}[20m]) or 20 + %[1]s,certain="true"}[20m]) or %[1]s}[20m])` $of }}
            {{- $death := printf "%s}[20m]) > time() - 1200 and topk(1, %s)" $of $ranked | query }}
            {{- range $death }}: {{ or .Labels.process "a process" }}{{ with .Labels.rank }} rank {{ . }}{{ end }}
            {{- $likely := "" }}{{ if eq .Labels.certain "false" }}{{ $likely = " probably" }}{{ end }}
            {{- if eq .Labels.kind "oom-kill" }} was{{ $likely }} OOM-killed
            {{- else if eq .Labels.kind "gpu-oom" }}{{ $likely }} ran out of GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory
            {{- else if eq .Labels.kind "shm-full" }}{{ $likely }} died of a full /dev/shm
            {{- else }}{{ $likely }} died of too many open files{{ end }}
            {{- with .Labels.pattern }} ({{ . }}){{ end }} at {{ slice (humanizeTimestamp .Value) 0 16 }} UTC
            {{- else }}: a container was OOM-killed{{ end }}
        expr: |-
          group by (cluster, namespace, workload, workload_kind) (
            last_over_time(memslope_container_death_timestamp_seconds{kind!="oom-kill", action!="ignore"}[15m]) > time() - 15 * 60
            or
            (
              last_over_time(memslope_container_death_timestamp_seconds{kind="oom-kill", action!="ignore"}[15m]) > time() - 15 * 60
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
          unless on (cluster, namespace, workload, workload_kind) last_over_time(workload:memslope_ignored:info[20m])
        for: 1m
        labels:
          severity: warning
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
          description: |-
            Check the agent's log, and any NetworkPolicy between it and Prometheus.
            {{- $namespace := printf "cluster=%q,namespace=%q" $labels.cluster $labels.namespace }}
            {{- range printf "topk(1, pod:memslope_agent_down:info{%s,job=%q})" $namespace $labels.job | query }} Start with pod {{ .Labels.pod }}.{{ end }}
          runbook_url: docs/runbook.md#memslopeagentdown
          summary: |-
            {{ $labels.namespace }}: Prometheus cannot scrape {{ $value }} memslope
            {{- if eq $labels.job "memslope-node" }} node agent{{ else }} sidecar{{ end }}
            {{- if gt $value 1.0 }}s{{ end }}, so leaks can go undetected
        expr: count by (cluster, namespace, job) (pod:memslope_agent_down:info)
        labels:
          severity: warning
      - expr: |-
          group by (cluster, namespace, workload, workload_kind, pod, source, reason) (
            (
              memslope_source_gap{severity="failing"}
              or memslope_source_gap{reason=~"gpu-unjudged|lagging|left-to-node|starting|unreadable|upper-bound", severity="absent", reason!~"starting"}
              or on (cluster, namespace, pod, source) memslope_source_up{source=~"procfs|kubernetes"} == 0
            )
            unless on (cluster, namespace, pod, source) memslope_source_up{job="memslope-node"} == 1
            unless on (cluster, namespace, workload, workload_kind) memslope_source_up{action="ignore"}
          )
        record: pod:memslope_blind:info
      - alert: MemslopeSourceFailing
        annotations:
          dashboard_url: /d/memslope-fleet
          description: |-
            The memslope agent is running, but one of its data sources is not available. Its log has the cause and the fix.
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $blind := printf "topk(1, pod:memslope_blind:info{%s} or on () last_over_time(pod:memslope_blind:info{%s}[1h]))" $job $job | query }}
            {{- range $blind }} Pods affected: {{ $value }}, such as {{ .Labels.pod }}.{{ end }}
          runbook_url: docs/runbook.md#memslopesourcefailing
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $blind := printf "topk(1, pod:memslope_blind:info{%s} or on () last_over_time(pod:memslope_blind:info{%s}[1h]))" $job $job | query }}
            {{- range $blind }}{{ if not $labels.workload }}{{ .Labels.pod }}{{ end }}: memslope cannot read {{ .Labels.source }} ({{ or .Labels.reason "no answer" }}), so leaks can go undetected{{ end }}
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
          description: The pods started before the memslope.io/inject label was set, or
            while the injector was down. If neither is the case, the injector's log says
            why it skipped them.
          runbook_url: docs/runbook.md#memslopesidecarmissing
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}: {{ $value }} opted-in
            {{- if gt $value 1.0 }} pods run{{ else }} pod runs{{ end }} without the memslope sidecar, so leaks can go undetected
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
          description: Check that Prometheus has the scrape job memslope-sidecar, and permission
            to list and watch pods in that namespace.
          runbook_url: docs/runbook.md#memslopesidecarsnotscraped
          summary: '{{ $labels.namespace }}: Prometheus has discovered none of the memslope
            sidecars there, so leaks can go undetected'
        expr: |-
          max by (cluster, namespace) (label_replace(memslope_injector_sidecar_pods, "namespace", "$1", "pod_namespace", "(.*)"))
          unless on (cluster, namespace) up{job="memslope-sidecar"}
        for: 5m
        labels:
          severity: warning
      - alert: MemslopeSidecarBlocksPod
        annotations:
          dashboard_url: /d/memslope-fleet
          description: |-
            Fix the sidecar's error, or remove the memslope.io/inject label and recreate the pods.
            {{- $namespace := printf "cluster=%q,namespace=%q" $labels.cluster $labels.namespace }}
            {{- range printf "topk(1, kube_pod_init_container_status_waiting_reason{%s,container='memslope',reason!='PodInitializing'} == 1)" $namespace | query }} In pod {{ .Labels.pod }}, the error is {{ .Labels.reason }}.{{ end }}
          runbook_url: docs/runbook.md#memslopesidecarblockspod
          summary: '{{ $labels.namespace }}: {{ $value }} pod{{ if gt $value 1.0 }}s{{ end
            }} cannot start, because the memslope sidecar fails to start'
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
          description: Check the injector's pods, and that Prometheus has the scrape job
            memslope-injector.
          runbook_url: docs/runbook.md#memslopeinjectordown
          summary: The memslope injector is down or not scraped, so new pods may start without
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
          description: The pod exited with status 0 on SIGTERM. `kubectl -n {{ $labels.namespace
            }} get events --field-selector reason=CompletedOnEviction` names the job. memslope
            restarts no pods in that namespace until you resume restarts, as the runbook
            describes.
          runbook_url: docs/runbook.md#memslopejobcompletedoneviction
          summary: '{{ $labels.namespace }}: a job was marked complete when memslope evicted
            its pod, but its training is probably unfinished'
        expr: |-
          max by (cluster, namespace) (
            label_replace(max_over_time(memslope_controller_halted[2m]), "namespace", "$1", "pod_namespace", "(.*)")
          )
        labels:
          severity: critical
      - alert: MemslopeRestartBreakerOpen
        annotations:
          dashboard_url: /d/memslope-fleet
          description: Look for a common cause, such as a new image or driver. `kubectl
            memslope -A` lists the jobs.
          runbook_url: docs/runbook.md#memsloperestartbreakeropen
          summary: memslope has paused automatic restarts, because too many jobs are near
            their memory limit at once
        expr: max by (cluster) (max_over_time(memslope_controller_breaker_open[2m])) ==
          1
        for: 1m
        labels:
          severity: warning
      - alert: MemslopeControllerFailing
        annotations:
          dashboard_url: /d/memslope-fleet
          description: The controller's log and `kubectl memslope -A` show the cause. If
            they show none, check that Prometheus has the scrape job memslope-controller.
          runbook_url: docs/runbook.md#memslopecontrollerfailing
          summary: The memslope controller is down, failing or not scraped, so leaking pods
            may not be labelled or restarted
        expr: max by (cluster) (memslope_controller_up or 0 * memslope_controller_leader)
          == 0
        for: 5m
        labels:
          severity: warning

