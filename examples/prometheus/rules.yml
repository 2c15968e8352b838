# Written by `make generate` from the chart's rules and default values. docs/alerts.md tells how to use others.
groups:
  - name: memslope-leaks
    rules:
      - expr: group by (cluster, namespace, workload, workload_kind) (memslope_source_up{action="ignore"})
        record: workload:memslope_ignored:info
      - expr: |-
          group by (cluster, namespace) (label_replace(
            memslope_namespace_ignored
            or last_over_time(memslope_namespace_ignored[10m])
            unless on (cluster, job, instance) (up{job=~"memslope-(injector|controller|node)"} == 1 and up{job=~"memslope-(injector|controller|node)"} offset 1m == 1),
            "namespace", "$1", "pod_namespace", "(.*)"
          ))
        record: namespace:memslope_ignored:info
      - expr: |-
          last_over_time(memslope_container_death_timestamp_seconds{kind!="", action!="ignore"}[20m]) > time() - 20 * 60
          and topk by (cluster, namespace, workload, workload_kind, pod, kind) (1,
            80 + last_over_time(memslope_container_death_timestamp_seconds{process!="", certain="true"}[20m])
            or 60 + last_over_time(memslope_container_death_timestamp_seconds{process!=""}[20m])
            or 20 + last_over_time(memslope_container_death_timestamp_seconds{certain="true"}[20m])
            or last_over_time(memslope_container_death_timestamp_seconds[20m])
          )
        record: container:memslope_died:timestamp
      - expr: |-
          group by (cluster, namespace, workload, workload_kind, pod, container, node, action) (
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
        record: container:memslope_kubelet_oom_kill:info
      - expr: |-
          time() * group by (cluster, namespace, workload, workload_kind, pod, container) (
            (
              (
                max_over_time(memslope_container_leaking{resource=~"host|shm"}[10m1s]) == 1
                or min_over_time(memslope_container_time_to_limit_seconds{resource="host"}[12m1s]) < 14400
              )
              and on (cluster, namespace, pod, container) (
                increase(memslope_container_oom_kills_total[5m1s]) > 0
                or
                kube_pod_container_status_terminated_reason{reason="OOMKilled"} == 1
                or
                kube_pod_container_status_last_terminated_reason{reason="OOMKilled"} == 1
                and on (cluster, namespace, pod, container) increase(kube_pod_container_status_restarts_total[5m1s]) > 0
                or
                last_over_time(memslope_container_death_timestamp_seconds{kind="oom-kill", certain="true", pattern="", action!="ignore"}[5m]) > time() - 5 * 60
                unless on (cluster, namespace, pod, container)
                last_over_time(memslope_container_death_timestamp_seconds{pattern=~"spike|too-small|neighbour", action!="ignore"}[5m]) > time() - 5 * 60
              )
              or
              last_over_time(memslope_container_death_timestamp_seconds{kind="oom-kill", certain="true", pattern="leak", may_be_load="", action!="ignore"}[5m]) > time() - 5 * 60
            )
            unless on (cluster, namespace, workload, workload_kind) last_over_time(memslope_source_up{action="ignore"}[15m])
            unless on (cluster, namespace, action) label_replace(last_over_time(memslope_namespace_ignored[20m]), "namespace", "$1", "pod_namespace", "(.*)")
          )
        record: container:memslope_oom_killed:timestamp
      - alert: MemslopeOOMKilled
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: |-
            The kernel killed a process of the job.
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $killed := printf "topk(1, max_over_time(container:memslope_oom_killed:timestamp{%s}[10m1s]))" $job }}
            {{- $suspects := printf "container:memslope_suspect:growth_per_second{%s,resource=~'host|shm'}" $job }}
            {{- $grown := printf "last_over_time(%[1]s[25m]) and topk(1, max_over_time(timestamp(%[1]s)[25m:10s]) and on (pod, container) %[2]s)" $suspects $killed }}
            {{- $worst := printf "3600 * %s" $grown | query }}{{ if $worst }} Last seen in
            {{- range $worst }}
            {{- if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process }} {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}
            {{- with .Labels.group }} {{ . }}{{ end }}:
            {{- if eq .Labels.resource "fds" }} open file descriptors +{{ humanize .Value }}/h
            {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory +{{ humanize1024 .Value }}B/h
            {{- else if eq .Labels.resource "shm" }} /dev/shm +{{ humanize1024 .Value }}B/h
            {{- else }} host memory +{{ humanize1024 .Value }}B/h{{ end }} since {{ slice (humanizeTimestamp .Labels.since) 0 16 }} UTC
            {{- end }}
            {{- "." }}{{ end }}
            {{- $death := printf "topk(1, container:memslope_died:timestamp{%s,kind='oom-kill'} and on (pod) %s)" $job $killed | query }}
            {{- range $death }}{{ with .Labels.explanation }} {{ . }}{{ end }}{{ with .Labels.next_step }} Next step: {{ . }}{{ end }}{{ end }}
            {{- " " }}`memslope analyze --prometheus URL --job {{ $labels.namespace }}/{{ $labels.workload }}` shows what its memory did, also after the pod is deleted.
          runbook_url: docs/runbook.md#memslopeoomkilled
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $killed := printf "topk(1, max_over_time(container:memslope_oom_killed:timestamp{%s}[10m1s]))" $job }}
            {{- $suspects := printf "container:memslope_suspect:growth_per_second{%s,resource=~'host|shm'}" $job }}
            {{- $grown := printf "last_over_time(%[1]s[25m]) and topk(1, max_over_time(timestamp(%[1]s)[25m:10s]) and on (pod, container) %[2]s)" $suspects $killed }}
            {{- $killed = printf "topk(1, container:memslope_died:timestamp{%s} and on (pod, container) %[2]s or on () %[3]s or on () %[2]s)" $job $killed $grown }}
            {{- "" }}: OOM-killed after its memory grew
            {{- range query $killed }}, in{{ with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}{{ with .Labels.node }} on node {{ . }}{{ end }}{{ end }}
        expr: group by (cluster, namespace, workload, workload_kind) (max_over_time(container:memslope_oom_killed:timestamp[10m1s]))
        labels:
          severity: critical
      - alert: MemslopeDiedOfMemory
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: |-
            A process of the job died
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $death := printf "topk(1, container:memslope_died:timestamp{%[1]s} > time() - 15 * 60 or on () container:memslope_kubelet_oom_kill:info{%[1]s})" $job | query }}
            {{- range $death }}{{ with .Labels.pid }} (pid {{ . }}){{ end }} in{{ with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}
            {{- with .Labels.node }} on node {{ . }}{{ end }}{{ end }}.
            {{- range $death }}{{ with .Labels.explanation }} {{ . }}{{ end }}{{ with .Labels.next_step }} Next step: {{ . }}{{ end }}{{ end }}
            {{- " " }}`memslope analyze --prometheus URL --job {{ $labels.namespace }}/{{ $labels.workload }}` shows what its memory did, also after the pod is deleted.
          runbook_url: docs/runbook.md#memslopediedofmemory
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $death := printf "topk(1, container:memslope_died:timestamp{%[1]s} > time() - 15 * 60 or on () container:memslope_kubelet_oom_kill:info{%[1]s})" $job | query }}
            {{- range $death }}{{ if not .Labels.kind }}: a container was OOM-killed
            {{- else }}: {{ or .Labels.process "a process" }}{{ with .Labels.rank }} rank {{ . }}{{ end }}
            {{- $likely := "" }}{{ if eq .Labels.certain "false" }}{{ $likely = " probably" }}{{ end }}
            {{- if eq .Labels.kind "oom-kill" }} was{{ $likely }} OOM-killed
            {{- else if eq .Labels.kind "gpu-oom" }}{{ $likely }} ran out of GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory
            {{- else if eq .Labels.kind "shm-full" }}{{ $likely }} died of a full /dev/shm
            {{- else }}{{ $likely }} died of too many open files{{ end }}
            {{- with .Labels.pattern }} ({{ . }}){{ end }} at {{ slice (humanizeTimestamp .Value) 0 16 }} UTC
            {{- end }}{{ end }}
        expr: |-
          group by (cluster, namespace, workload, workload_kind) (
            (
              container:memslope_died:timestamp{kind!="oom-kill"} > time() - 15 * 60
              or
              (container:memslope_died:timestamp{kind="oom-kill"} > time() - 15 * 60 or container:memslope_kubelet_oom_kill:info)
              unless on (cluster, namespace, pod) last_over_time(container:memslope_oom_killed:timestamp[20m1s])
            )
            unless on (cluster, namespace, workload, workload_kind) last_over_time(memslope_source_up{action="ignore"}[20m])
            unless on (cluster, namespace, action) label_replace(last_over_time(memslope_namespace_ignored[20m]), "namespace", "$1", "pod_namespace", "(.*)")
          )
        for: 1m
        labels:
          severity: warning
      - expr: |-
          topk by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (1, max by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu, pid, process, rank, group, node) (
            memslope_container_suspect_slope_bytes_per_second or memslope_container_fds_slope_per_second
            or on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu)
            topk by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (1,
              topk by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (1,
                (memslope_process_slope_bytes_per_second{role!="worker"} > 0 or memslope_group_slope_bytes_per_second > 0)
                + 2^40 * (memslope_process_leaking{role!="worker"} == 1 or memslope_group_leaking == 1 or 0 * memslope_process_growth_onset_timestamp_seconds{role!="worker"} or 0 * memslope_group_growth_onset_timestamp_seconds)
              ) % 2^40
              or label_replace(0.03 * (memslope_container_slope_bytes_per_second and memslope_container_growth_onset_timestamp_seconds), "scaled", "true", "", "")
            )
            / on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu, scaled) group_left () (
              group by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (memslope_container_growth_onset_timestamp_seconds) or label_replace(0.03 * group by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (memslope_container_growth_onset_timestamp_seconds), "scaled", "true", "", "")
            )
          ))
          * on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) group_left (since)
          count_values by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) ("since", min by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (60 * floor(memslope_container_growth_onset_timestamp_seconds / 60)))
          * on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) group_left (cause, evidence, likely, code_location, next_step)
          topk by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (1, memslope_container_diagnosis_info or on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) memslope_container_growth_onset_timestamp_seconds ^ 0)
          * on (cluster, namespace, workload, workload_kind) group_left (pods)
          count_values by (cluster, namespace, workload, workload_kind) ("pods", count by (cluster, namespace, workload, workload_kind) (group by (cluster, namespace, workload, workload_kind, pod) (memslope_container_growth_onset_timestamp_seconds)))
        record: container:memslope_suspect:growth_per_second
      - expr: |-
          min by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu, node, action, growth, doubt) (
            label_replace(
              (
                label_replace(
                  memslope_container_time_to_limit_seconds and memslope_container_forecast_trusted == 0
                  and memslope_container_time_to_limit_seconds > on (cluster, namespace, workload, workload_kind, pod) group_left ()
                  max by (cluster, namespace, workload, workload_kind, pod) (memslope_job_end_timestamp_seconds) - time(),
                  "doubt", "job-ends-first", "", ""
                )
                or ignoring (doubt) label_replace(memslope_container_time_to_limit_seconds and memslope_container_forecast_trusted == 0, "doubt", "weak-evidence", "", "")
                or ignoring (doubt) memslope_container_time_to_limit_seconds
                or on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) 1e12 - memslope_container_suspect_slope_bytes_per_second
                or on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) 1e12 + 0 * memslope_container_growth_onset_timestamp_seconds
              )
              and on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) memslope_container_leaking == 1,
              "growth", "leak", "", ""
            )
            or on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu)
            (
              memslope_container_time_to_limit_seconds unless memslope_container_forecast_trusted == 0
              unless (memslope_container_time_to_limit_seconds > time() - memslope_container_growth_onset_timestamp_seconds unless memslope_container_forecast_trusted)
            )
            * on (cluster, namespace, workload, workload_kind, pod, container) group_left (growth) (
              label_replace(
                group by (cluster, namespace, workload, workload_kind, pod, container) (memslope_container_start_time_seconds > time() - 600),
                "growth", "start-up", "", ""
              )
              or ignoring (growth) label_replace(group by (cluster, namespace, workload, workload_kind, pod, container) (memslope_container_time_to_limit_seconds), "growth", "other", "", "")
            )
          )
        record: container:memslope_growing:seconds_to_limit
      - expr: |-
          1e12 * group by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu, action) (
            last_over_time(memslope_container_growth_onset_timestamp_seconds[1h]) and on (cluster, namespace, pod) up{job="memslope-sidecar"} == 0
            or
            last_over_time(memslope_container_growth_onset_timestamp_seconds{job="memslope-node"}[10m]) and on (cluster, instance) (
              last_over_time(up{job="memslope-node"}[10m]) unless on (cluster, instance) up{job="memslope-node"} == 1
            )
          )
        record: container:memslope_unwatched:seconds_to_limit
      - expr: |-
          group by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (
            memslope_container_forecast_trusted == 0
            or
            last_over_time(memslope_container_growth_onset_timestamp_seconds[10m]) and on (cluster, namespace, workload, workload_kind, pod, container) memslope_container_risk{resource="host"} == 0
            unless on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (memslope_container_forecast_trusted == 1 or memslope_container_growth_onset_timestamp_seconds{resource!="host"})
            unless on (cluster, namespace, workload, workload_kind, pod) memslope_source_gap{severity="failing"}
          )
        record: container:memslope_all_clear:info
      - alert: MemslopeLeak
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: |-
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $growth := `growth="leak"` }}
            {{- $nearest := printf "bottomk(1, container:memslope_growing:seconds_to_limit{%s,%s})" $job $growth }}
            {{- $worst := printf "3600 * container:memslope_suspect:growth_per_second{%s} + on (pod, container, resource, gpu) group_left (doubt) 0 * %s" $job $nearest | query }}
            {{- $what := "memory" }}{{ range $worst }}{{ if eq .Labels.resource "fds" }}{{ $what = "count of open file descriptors" }}{{ end }}{{ end -}}
            The job's {{ $what }} keeps growing and is not levelling off, which usually means a leak.
            {{- range $worst }}
            {{- if eq .Labels.doubt "job-ends-first" }} The job should end before it reaches the limit.
            {{- else if .Labels.doubt }} The evidence does not yet show that the job will reach the limit.{{ end }}
            {{- end }}
            {{- range $worst }}{{ $of := .Labels }} Most affected:
            {{- if $of.process }} {{ with $of.group }}the {{ . }} of {{ end }}{{ $of.process }} (pid {{ $of.pid }}) in{{ end }}
            {{- with $of.container }} container {{ . }} of{{ end }} pod {{ $of.pod }}{{ with $of.node }} on node {{ . }}{{ end }}.
            {{- if $of.cause }} Cause: {{ $of.cause }}: {{ $of.evidence }}.
            {{- else if $of.likely }} Likely causes: {{ $of.likely }}.{{ with $of.code_location }} Line: {{ . }}.{{ end }}{{ end }}
            {{- $step := "" }}
            {{- if eq $of.resource "fds" }}{{ $step = " Close the files, sockets or pipes that it leaves open. A higher `ulimit -n` only buys time." }}{{ end }}
            {{- with $of.next_step }}{{ $step = print " " . | reReplaceAll `^ Run it with the probe.*| State PYTHONPATH[^.]*\.| [^.]*--(attach|probe)[^.]*\.` "" }}{{ end }} Next step:
            {{- if $of.cause }}{{ $step }}{{ end }}
            {{- if not (or (and $of.cause $of.code_location) (eq $of.cause "allocator-fragmentation" "worker-copy-on-write")) }} For a Python job, run
            {{- " " }}`kubectl memslope -n {{ $labels.namespace }} {{ $of.pod }} --attach{{ with $of.container }} -c {{ . }}{{ end }}` to find the {{ if $of.cause }}line.{{ else }}cause.{{ $step }}{{ end }}
            {{- end }}
            {{- if ne $of.pods "1" }} {{ $of.pods }} of the job's pods are growing.{{ end }}
            {{- else }} No agent reports that growth now: the job may have ended, or its agent is down. `memslope analyze --prometheus URL --job {{ $labels.namespace }}/{{ $labels.workload }}` shows what was seen.
            {{- end }}
          runbook_url: docs/runbook.md#memslopeleak
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $growth := `growth="leak"` }}
            {{- $nearest := printf "bottomk(1, container:memslope_growing:seconds_to_limit{%s,%s})" $job $growth }}
            {{- $worst := printf "3600 * container:memslope_suspect:growth_per_second{%s} + on (pod, container, resource, gpu) group_left (doubt) 0 * %s" $job $nearest | query }}
            {{- range $worst }}
            {{- if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process }} {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}
            {{- with .Labels.group }} {{ . }}{{ end }}:
            {{- if eq .Labels.resource "fds" }} open file descriptors +{{ humanize .Value }}/h
            {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory +{{ humanize1024 .Value }}B/h
            {{- else if eq .Labels.resource "shm" }} /dev/shm +{{ humanize1024 .Value }}B/h
            {{- else }} host memory +{{ humanize1024 .Value }}B/h{{ end }} since {{ slice (humanizeTimestamp .Labels.since) 0 16 }} UTC
            {{- end }}
            {{- if not $worst }}: it was growing, and that is no longer reported
            {{- range printf "max(container:memslope_died:timestamp{%s,certain='true'}) > time() - 300" $job | query }}. A process died of memory at {{ slice (humanizeTimestamp .Value) 11 16 }} UTC{{ end }}
            {{- else if lt $value 1e11 }}, limit in {{ printf "%.0f" $value | humanizeDuration | reReplaceAll `^(\S+ \S+) .*` "$1" }}{{ end }}
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (
            (
              1e12 * (memslope_container_leaking == 1) or container:memslope_growing:seconds_to_limit{growth="leak"}
              or
              (
                min_over_time(container:memslope_growing:seconds_to_limit{growth="leak"}[2m1s])
                or container:memslope_unwatched:seconds_to_limit
              )
              unless on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) container:memslope_all_clear:info
              and on (cluster, namespace, workload, workload_kind) ALERTS{alertname="MemslopeLeak", alertstate="firing"}
            )
            unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
            unless on (cluster, namespace, action) namespace:memslope_ignored:info
          )
        for: 1m
        labels:
          severity: warning
      - alert: MemslopeLeakNearLimit
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: |-
            At this rate the job runs out of
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $growth := `growth="leak",doubt=""` }}
            {{- $nearest := printf "bottomk(1, container:memslope_growing:seconds_to_limit{%s,%s})" $job $growth }}
            {{- $worst := printf "3600 * container:memslope_suspect:growth_per_second{%s} + on (pod, container, resource, gpu) group_left (doubt) 0 * %s" $job $nearest | query }}
            {{- range $worst }}
            {{- if eq .Labels.resource "fds" }} file descriptors{{ else if eq .Labels.resource "gpu" }} GPU memory
            {{- else if eq .Labels.resource "shm" }} /dev/shm{{ else }} memory{{ end }}
            {{- else }} memory{{ end }}
            {{- " " }}within hours. Check that it has a recent checkpoint.
            {{- range $worst }}{{ $of := .Labels }} Most affected:
            {{- if $of.process }} {{ with $of.group }}the {{ . }} of {{ end }}{{ $of.process }} (pid {{ $of.pid }}) in{{ end }}
            {{- with $of.container }} container {{ . }} of{{ end }} pod {{ $of.pod }}{{ with $of.node }} on node {{ . }}{{ end }}.
            {{- if $of.cause }} Cause: {{ $of.cause }}: {{ $of.evidence }}.
            {{- else if $of.likely }} Likely causes: {{ $of.likely }}.{{ with $of.code_location }} Line: {{ . }}.{{ end }}{{ end }}
            {{- $step := "" }}
            {{- if eq $of.resource "fds" }}{{ $step = " Close the files, sockets or pipes that it leaves open. A higher `ulimit -n` only buys time." }}{{ end }}
            {{- with $of.next_step }}{{ $step = print " " . | reReplaceAll `^ Run it with the probe.*| State PYTHONPATH[^.]*\.| [^.]*--(attach|probe)[^.]*\.` "" }}{{ end }} Next step:
            {{- if $of.cause }}{{ $step }}{{ end }}
            {{- if not (or (and $of.cause $of.code_location) (eq $of.cause "allocator-fragmentation" "worker-copy-on-write")) }} For a Python job, run
            {{- " " }}`kubectl memslope -n {{ $labels.namespace }} {{ $of.pod }} --attach{{ with $of.container }} -c {{ . }}{{ end }}` to find the {{ if $of.cause }}line.{{ else }}cause.{{ $step }}{{ end }}
            {{- end }}
            {{- if ne $of.pods "1" }} {{ $of.pods }} of the job's pods are growing.{{ end }}
            {{- else }} No agent reports that growth now: the job may have ended, or its agent is down. `memslope analyze --prometheus URL --job {{ $labels.namespace }}/{{ $labels.workload }}` shows what was seen.
            {{- end }}
          runbook_url: docs/runbook.md#memslopeleaknearlimit
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $growth := `growth="leak",doubt=""` }}
            {{- $nearest := printf "bottomk(1, container:memslope_growing:seconds_to_limit{%s,%s})" $job $growth }}
            {{- $worst := printf "3600 * container:memslope_suspect:growth_per_second{%s} + on (pod, container, resource, gpu) group_left (doubt) 0 * %s" $job $nearest | query }}
            {{- range $worst }}
            {{- if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process }} {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}
            {{- with .Labels.group }} {{ . }}{{ end }}:
            {{- if eq .Labels.resource "fds" }} open file descriptors +{{ humanize .Value }}/h
            {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory +{{ humanize1024 .Value }}B/h
            {{- else if eq .Labels.resource "shm" }} /dev/shm +{{ humanize1024 .Value }}B/h
            {{- else }} host memory +{{ humanize1024 .Value }}B/h{{ end }} since {{ slice (humanizeTimestamp .Labels.since) 0 16 }} UTC
            {{- end }}
            {{- if not $worst }}: it was growing, and that is no longer reported
            {{- range printf "max(container:memslope_died:timestamp{%s,certain='true'}) > time() - 300" $job | query }}. A process died of memory at {{ slice (humanizeTimestamp .Value) 11 16 }} UTC{{ end }}
            {{- else if lt $value 1e11 }}, limit in {{ printf "%.0f" $value | humanizeDuration | reReplaceAll `^(\S+ \S+) .*` "$1" }}{{ end }}
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (
            (
              memslope_container_time_to_limit_seconds < 14400 and memslope_container_leaking == 1 unless memslope_container_forecast_trusted == 0
              or
              (
                min_over_time(container:memslope_growing:seconds_to_limit{growth="leak", doubt=""}[2m1s]) < 1.5 * 14400
                or container:memslope_unwatched:seconds_to_limit
              )
              unless on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) container:memslope_all_clear:info
              and on (cluster, namespace, workload, workload_kind) ALERTS{alertname="MemslopeLeakNearLimit", alertstate="firing"}
            )
            unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
            unless on (cluster, namespace, action) namespace:memslope_ignored:info
          )
        for: 1m
        labels:
          severity: critical
      - alert: MemslopeLimitImminent
        annotations:
          dashboard_url: /d/memslope-job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{
            $labels.workload | urlquery }}
          description: |-
            At this rate the job runs out of
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $growth := `growth!="start-up",doubt=""` }}
            {{- $nearest := printf "bottomk(1, container:memslope_growing:seconds_to_limit{%s,%s})" $job $growth }}
            {{- $worst := printf "3600 * container:memslope_suspect:growth_per_second{%s} + on (pod, container, resource, gpu) group_left (doubt) 0 * %s" $job $nearest | query }}
            {{- range $worst }}
            {{- if eq .Labels.resource "fds" }} file descriptors{{ else if eq .Labels.resource "gpu" }} GPU memory
            {{- else if eq .Labels.resource "shm" }} /dev/shm{{ else }} memory{{ end }}
            {{- else }} memory{{ end }}
            {{- " " }}within minutes. Have it write a checkpoint
            {{- range $worst }}
            {{- if eq .Labels.resource "host" }}, or raise its memory limit
            {{- else if eq .Labels.resource "shm" }}, or delete the files there that it no longer needs{{ end }}
            {{- end }}.
            {{- range $worst }}{{ $of := .Labels }} Most affected:
            {{- if $of.process }} {{ with $of.group }}the {{ . }} of {{ end }}{{ $of.process }} (pid {{ $of.pid }}) in{{ end }}
            {{- with $of.container }} container {{ . }} of{{ end }} pod {{ $of.pod }}{{ with $of.node }} on node {{ . }}{{ end }}.
            {{- if $of.cause }} Cause: {{ $of.cause }}: {{ $of.evidence }}.
            {{- else if $of.likely }} Likely causes: {{ $of.likely }}.{{ with $of.code_location }} Line: {{ . }}.{{ end }}{{ end }}
            {{- $step := "" }}
            {{- if eq $of.resource "fds" }}{{ $step = " Close the files, sockets or pipes that it leaves open. A higher `ulimit -n` only buys time." }}{{ end }}
            {{- with $of.next_step }}{{ $step = print " " . | reReplaceAll `^ Run it with the probe.*| State PYTHONPATH[^.]*\.| [^.]*--(attach|probe)[^.]*\.` "" }}{{ end }} Next step:
            {{- if $of.cause }}{{ $step }}{{ end }}
            {{- if not (or (and $of.cause $of.code_location) (eq $of.cause "allocator-fragmentation" "worker-copy-on-write")) }} For a Python job, run
            {{- " " }}`kubectl memslope -n {{ $labels.namespace }} {{ $of.pod }} --attach{{ with $of.container }} -c {{ . }}{{ end }}` to find the {{ if $of.cause }}line.{{ else }}cause.{{ $step }}{{ end }}
            {{- end }}
            {{- if ne $of.pods "1" }} {{ $of.pods }} of the job's pods are growing.{{ end }}
            {{- else }} No agent reports that growth now: the job may have ended, or its agent is down. `memslope analyze --prometheus URL --job {{ $labels.namespace }}/{{ $labels.workload }}` shows what was seen.
            {{- end }}
          runbook_url: docs/runbook.md#memslopelimitimminent
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $growth := `growth!="start-up",doubt=""` }}
            {{- $nearest := printf "bottomk(1, container:memslope_growing:seconds_to_limit{%s,%s})" $job $growth }}
            {{- $worst := printf "3600 * container:memslope_suspect:growth_per_second{%s} + on (pod, container, resource, gpu) group_left (doubt) 0 * %s" $job $nearest | query }}
            {{- range $worst }}
            {{- if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process }} {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}
            {{- with .Labels.group }} {{ . }}{{ end }}:
            {{- if eq .Labels.resource "fds" }} open file descriptors +{{ humanize .Value }}/h
            {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory +{{ humanize1024 .Value }}B/h
            {{- else if eq .Labels.resource "shm" }} /dev/shm +{{ humanize1024 .Value }}B/h
            {{- else }} host memory +{{ humanize1024 .Value }}B/h{{ end }} since {{ slice (humanizeTimestamp .Labels.since) 0 16 }} UTC
            {{- end }}
            {{- if not $worst }}: it was growing, and that is no longer reported
            {{- range printf "max(container:memslope_died:timestamp{%s,certain='true'}) > time() - 300" $job | query }}. A process died of memory at {{ slice (humanizeTimestamp .Value) 11 16 }} UTC{{ end }}
            {{- else if lt $value 1e11 }}, limit in {{ printf "%.0f" $value | humanizeDuration | reReplaceAll `^(\S+ \S+) .*` "$1" }}{{ end }}
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (
            (
              container:memslope_growing:seconds_to_limit{growth!="start-up", doubt=""} < 600
              or
              (
                min_over_time(container:memslope_growing:seconds_to_limit{growth!="start-up", doubt=""}[2m1s]) < 1.5 * 600
                or container:memslope_unwatched:seconds_to_limit
              )
              unless on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) container:memslope_all_clear:info
              and on (cluster, namespace, workload, workload_kind) ALERTS{alertname="MemslopeLimitImminent", alertstate="firing"}
            )
            unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
            unless on (cluster, namespace, action) namespace:memslope_ignored:info
          )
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
            {{- $growth := `growth="start-up"` }}
            {{- $nearest := printf "bottomk(1, container:memslope_growing:seconds_to_limit{%s,%s})" $job $growth }}
            {{- $worst := printf "3600 * container:memslope_suspect:growth_per_second{%s} + on (pod, container, resource, gpu) group_left (doubt) 0 * %s" $job $nearest | query }}
            {{- range $worst }}
            {{- if eq .Labels.resource "fds" }} file descriptors{{ else if eq .Labels.resource "gpu" }} GPU memory
            {{- else if eq .Labels.resource "shm" }} /dev/shm{{ else }} memory{{ end }}
            {{- else }} memory{{ end }}
            {{- " " }}within minutes.
            {{- range $worst }}{{ $of := .Labels }} Most affected:
            {{- if $of.process }} {{ with $of.group }}the {{ . }} of {{ end }}{{ $of.process }} (pid {{ $of.pid }}) in{{ end }}
            {{- with $of.container }} container {{ . }} of{{ end }} pod {{ $of.pod }}{{ with $of.node }} on node {{ . }}{{ end }}.
            {{- if $of.cause }} Cause: {{ $of.cause }}: {{ $of.evidence }}.
            {{- else if $of.likely }} Likely causes: {{ $of.likely }}.{{ with $of.code_location }} Line: {{ . }}.{{ end }}{{ end }}
            {{- $step := "" }}
            {{- if eq $of.resource "fds" }}{{ $step = " Close the files, sockets or pipes that it leaves open. A higher `ulimit -n` only buys time." }}{{ end }}
            {{- with $of.next_step }}{{ $step = print " " . | reReplaceAll `^ Run it with the probe.*| State PYTHONPATH[^.]*\.| [^.]*--(attach|probe)[^.]*\.` "" }}{{ end }} Next step:
            {{- if $of.cause }}{{ $step }}{{ end }}
            {{- if not (or (and $of.cause $of.code_location) (eq $of.cause "allocator-fragmentation" "worker-copy-on-write")) }} For a Python job, run
            {{- " " }}`kubectl memslope -n {{ $labels.namespace }} {{ $of.pod }} --attach{{ with $of.container }} -c {{ . }}{{ end }}` to find the {{ if $of.cause }}line.{{ else }}cause.{{ $step }}{{ end }}
            {{- end }}
            {{- if ne $of.pods "1" }} {{ $of.pods }} of the job's pods are growing.{{ end }}
            {{- else }} No agent reports that growth now: the job may have ended, or its agent is down. `memslope analyze --prometheus URL --job {{ $labels.namespace }}/{{ $labels.workload }}` shows what was seen.
            {{- end }}
          runbook_url: docs/runbook.md#memslopestartsnearlimit
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $growth := `growth="start-up"` }}
            {{- $nearest := printf "bottomk(1, container:memslope_growing:seconds_to_limit{%s,%s})" $job $growth }}
            {{- $worst := printf "3600 * container:memslope_suspect:growth_per_second{%s} + on (pod, container, resource, gpu) group_left (doubt) 0 * %s" $job $nearest | query }}
            {{- range $worst }}
            {{- if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process }} {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}
            {{- with .Labels.group }} {{ . }}{{ end }}:
            {{- if eq .Labels.resource "fds" }} open file descriptors +{{ humanize .Value }}/h
            {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory +{{ humanize1024 .Value }}B/h
            {{- else if eq .Labels.resource "shm" }} /dev/shm +{{ humanize1024 .Value }}B/h
            {{- else }} host memory +{{ humanize1024 .Value }}B/h{{ end }} since {{ slice (humanizeTimestamp .Labels.since) 0 16 }} UTC
            {{- end }}
            {{- if not $worst }}: it was growing, and that is no longer reported
            {{- range printf "max(container:memslope_died:timestamp{%s,certain='true'}) > time() - 300" $job | query }}. A process died of memory at {{ slice (humanizeTimestamp .Value) 11 16 }} UTC{{ end }}
            {{- else if lt $value 1e11 }}, limit in {{ printf "%.0f" $value | humanizeDuration | reReplaceAll `^(\S+ \S+) .*` "$1" }}{{ end }}
        expr: |-
          min by (cluster, namespace, workload, workload_kind) (
            (
              container:memslope_growing:seconds_to_limit{growth="start-up"} < 600
              or
              (
                min_over_time(container:memslope_growing:seconds_to_limit{growth="start-up"}[2m1s]) < 1.5 * 600
                or container:memslope_unwatched:seconds_to_limit
              )
              unless on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) container:memslope_all_clear:info
              and on (cluster, namespace, workload, workload_kind) ALERTS{alertname="MemslopeStartsNearLimit", alertstate="firing"}
            )
            unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
            unless on (cluster, namespace, action) namespace:memslope_ignored:info
          )
        for: 1m
        labels:
          severity: warning
  - name: memslope-blindness
    rules:
      - expr: vector(1)
        record: cluster:memslope_rules:info
      - expr: |-
          group by (cluster, namespace, job, pod, node, action) (topk by (cluster, namespace, job, pod) (1,
            timestamp(up{job=~"memslope-(sidecar|node)", action!="ignore"})
            and on (cluster, namespace, job, pod) (
              max by (cluster, namespace, job, pod) (avg_over_time(up{job=~"memslope-(sidecar|node)"}[5m1s])) < 0.3
              and on (cluster, namespace, job, pod) up{job=~"memslope-(sidecar|node)"} offset 5m
            )
            unless on (cluster, namespace, pod) kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1
          ))
        record: target:memslope_down:info
      - alert: MemslopeAgentDown
        annotations:
          dashboard_url: /d/memslope-fleet
          description: |-
            Check the agent's log, and any NetworkPolicy between it and Prometheus.
            {{- $namespace := printf "cluster=%q,namespace=%q" $labels.cluster $labels.namespace }}
            {{- "" }}
            {{- $down := printf "topk(1, target:memslope_down:info{%s,job=%q})" $namespace $labels.job | query }}
            {{- range $down }} Start with pod {{ .Labels.pod }}{{ with .Labels.node }} on node {{ . }}{{ end }}.{{ end }}
          runbook_url: docs/runbook.md#memslopeagentdown
          summary: |-
            {{ $labels.namespace }}: Prometheus cannot scrape {{ $value }} memslope
            {{- if eq $labels.job "memslope-node" }} node agent{{ else }} sidecar{{ end }}
            {{- if gt $value 1.0 }}s{{ end }}, so leaks can go undetected
        expr: |-
          count by (cluster, namespace, job) (
            target:memslope_down:info unless on (cluster, namespace, action) namespace:memslope_ignored:info
            or target:memslope_down:info{job="memslope-node"}
          )
        labels:
          severity: warning
      - expr: |-
          group by (cluster, namespace, workload, workload_kind, pod, source, reason, node, action) (
            (
              memslope_source_gap{severity="failing"}
              or memslope_source_gap{reason=~"gpu-unjudged|lagging|left-to-node|starting|unreadable|upper-bound", severity="absent", reason!~"starting"}
              or on (cluster, namespace, pod, source) memslope_source_up{source=~"procfs|kubernetes"} == 0
            )
            unless on (cluster, namespace, pod, source) memslope_source_up{job="memslope-node"} == 1
            unless on (cluster, namespace, workload, workload_kind) memslope_source_up{action="ignore"}
          )
        record: source:memslope_blind:info
      - alert: MemslopeSourceFailing
        annotations:
          dashboard_url: /d/memslope-fleet
          description: |-
            The memslope agent is running, but one of its data sources is not available.
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $blind := printf "topk(1, source:memslope_blind:info{%[1]s} or on () last_over_time(source:memslope_blind:info{%[1]s}[2m1s]))" $job | query }}
            {{- range $blind }}{{ if eq .Labels.reason "left-to-node" }} The sidecar leaves the GPUs to the node agent. Check that one runs on that node, and its log.
            {{- else }} Its log has the cause and the fix.{{ end }}{{ end }}
            {{- range $blind }} Pods affected: {{ $value }}, such as {{ .Labels.pod }}{{ with .Labels.node }} on node {{ . }}{{ end }}.{{ end }}
          runbook_url: docs/runbook.md#memslopesourcefailing
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}
            {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
            {{- $blind := printf "topk(1, source:memslope_blind:info{%[1]s} or on () last_over_time(source:memslope_blind:info{%[1]s}[2m1s]))" $job | query }}
            {{- range $blind }}{{ if not $labels.workload }}{{ .Labels.pod }}{{ with .Labels.node }} on node {{ . }}{{ end }}{{ end }}: memslope cannot read
            {{- " " }}{{ .Labels.source }} ({{ or .Labels.reason "no answer" }}), so leaks can go undetected{{ end }}
        expr: |-
          count by (cluster, namespace, workload, workload_kind) (group by (cluster, namespace, workload, workload_kind, pod) (
            (
              source:memslope_blind:info
              or last_over_time(source:memslope_blind:info[2m1s])
              and on (cluster, namespace, workload, workload_kind) ALERTS{alertname="MemslopeSourceFailing", alertstate="firing"}
            )
            unless on (cluster, namespace, action) namespace:memslope_ignored:info
            or source:memslope_blind:info{workload=""}
          ))
        for: 5m
        labels:
          severity: warning
      - expr: max by (cluster, namespace, workload, workload_kind) (label_replace(memslope_injector_missed_pods,
          "namespace", "$1", "pod_namespace", "(.*)"))
        record: workload:memslope_injector_missed_pods:max
      - alert: MemslopeSidecarMissing
        annotations:
          dashboard_url: /d/memslope-fleet
          description: |-
            {{- $reason := "" }}
            {{- range printf "topk(1, last_over_time(memslope_injector_missed_pods{cluster=%q,pod_namespace=%q,workload=%q,workload_kind=%q,reason!=''}[2m1s]))" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind | query }}{{ $reason = .Labels.reason }}{{ end }}
            {{- if not $reason }}The pods started before the memslope.io/inject label was set, or while the injector was down. New ones get the sidecar, and the node agent's node.podSelector can cover these.
            {{- else }}memslope left the sidecar out ({{ $reason }})
            {{- if eq $reason "quota" "kueue" }}, because the job would not fit its quota with it
            {{- else if eq $reason "limit-range" }}, because a LimitRange leaves no room for it
            {{- else if eq $reason "argo" "pid-1" }}, because the pods rely on their own PID 1{{ end }}. Their annotation memslope.io/left-out has the details.
            {{- " " }}The node agent (node.enabled=true) watches such pods, which ends this alert.
            {{- end }} If they need no watching, label them and their template memslope.io/inject=false.
          runbook_url: docs/runbook.md#memslopesidecarmissing
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}: {{ $value }} opted-in
            {{- if gt $value 1.0 }} pods run{{ else }} pod runs{{ end }} without the memslope sidecar, so leaks can go undetected
        expr: |-
          (
            workload:memslope_injector_missed_pods:max
            - count by (cluster, namespace, workload, workload_kind) (group by (cluster, namespace, workload, workload_kind, pod) (memslope_source_up{job="memslope-node", source="procfs"}))
            or workload:memslope_injector_missed_pods:max
            or last_over_time(workload:memslope_injector_missed_pods:max[2m1s])
            and on (cluster, namespace, workload, workload_kind) ALERTS{alertname="MemslopeSidecarMissing", alertstate="firing"}
          ) > 0
          unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
          unless on (cluster, namespace) namespace:memslope_ignored:info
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
          unless on (cluster, namespace) namespace:memslope_ignored:info
        for: 5m
        labels:
          severity: warning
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
      - alert: MemslopeQuotaBlocksJob
        annotations:
          dashboard_url: /d/memslope-fleet
          description: 'Raise the quota, or run the job without sidecars: label its pod
            template memslope.io/inject=false and recreate it. `kubectl -n {{ $labels.namespace
            }} get events --field-selector reason=MemslopeQuotaBlocksJob` has the figures.'
          runbook_url: docs/runbook.md#memslopequotablocksjob
          summary: |-
            {{ $labels.namespace }}/{{ $labels.workload }}: the job cannot create its pods, because memslope sidecars take up the ResourceQuota
            {{- range printf "topk(1, max_over_time(memslope_injector_blocked_jobs{cluster=%q,pod_namespace=%q,workload=%q,workload_kind=%q}[2m1s]))" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind | query }} {{ .Labels.quota }}{{ end }}
        expr: max by (cluster, namespace, workload, workload_kind) (label_replace(max_over_time(memslope_injector_blocked_jobs[2m1s]),
          "namespace", "$1", "pod_namespace", "(.*)")) > 0
        labels:
          severity: critical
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
            label_replace(max_over_time(memslope_controller_halted[2m1s]), "namespace", "$1", "pod_namespace", "(.*)")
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
        expr: max by (cluster) (max_over_time(memslope_controller_breaker_open[2m1s])) ==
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
  - name: memslope-compatibility
    rules:
      - expr: max by (cluster, namespace, workload, workload_kind, pod, container, resource,
          gpu) (memslope_container_slope_bytes_per_second and memslope_container_growth_onset_timestamp_seconds)
        record: container:memslope_growing:slope_bytes_per_second
      - expr: |-
          (
            min by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (container:memslope_growing:seconds_to_limit{growth="leak"}) < 1e11
            or
            1e12 - container:memslope_growing:slope_bytes_per_second and on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) container:memslope_growing:seconds_to_limit{growth="leak"}
          )
          unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
        record: container:memslope_leaking:seconds_to_limit
      - expr: |-
          min by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) (
            container:memslope_growing:seconds_to_limit{doubt=""} < 600
            or
            container:memslope_growing:seconds_to_limit{doubt=""} < 1.5 * 600
            and on (cluster, namespace, workload, workload_kind) ALERTS{alertname=~"Memslope(LimitImminent|StartsNearLimit)", alertstate="firing"}
          )
          unless on (cluster, namespace, workload, workload_kind) workload:memslope_ignored:info
        record: container:memslope_closing:seconds_to_limit
      - expr: container:memslope_closing:seconds_to_limit and on (cluster, namespace, workload,
          workload_kind, pod, container, resource, gpu) container:memslope_growing:seconds_to_limit{growth="start-up"}
        record: container:memslope_starting:seconds_to_limit
      - expr: container:memslope_closing:seconds_to_limit unless container:memslope_starting:seconds_to_limit
        record: container:memslope_imminent:seconds_to_limit
      - expr: bottomk by (cluster, namespace, workload, workload_kind) (1, container:memslope_leaking:seconds_to_limit
          or container:memslope_closing:seconds_to_limit)
        record: container:memslope_worst:seconds_to_limit
      - expr: container:memslope_growing:slope_bytes_per_second and container:memslope_worst:seconds_to_limit
        record: container:memslope_worst:slope_bytes_per_second
      - expr: |-
          max by (cluster, namespace, workload, workload_kind, pod, container, resource, gpu, pid, process, rank, group) (container:memslope_suspect:growth_per_second{pid!="", resource!="fds"})
          and on (cluster, namespace, workload, workload_kind, pod, container, resource, gpu) container:memslope_worst:seconds_to_limit
        record: process:memslope_suspect:slope_bytes_per_second
      - expr: topk by (cluster, namespace, workload, workload_kind) (1, process:memslope_suspect:slope_bytes_per_second)
        record: process:memslope_worst:slope_bytes_per_second
      - expr: time() + 0 * (process:memslope_worst:slope_bytes_per_second or on (cluster,
          namespace, workload, workload_kind) container:memslope_worst:seconds_to_limit)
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
      - expr: group by (cluster, namespace, job, pod) (target:memslope_down:info)
        record: pod:memslope_agent_down:info
      - expr: group by (cluster, namespace, workload, workload_kind, pod, source, reason)
          (source:memslope_blind:info)
        record: pod:memslope_blind:info

