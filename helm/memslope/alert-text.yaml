# The summary and description of each alert, as Prometheus templates. Helm does not render this file:
# templates/rules/prometheusrule.yaml copies each text into its alert, and joins a list into one text.
# `{{-` at the start of a line removes the line break before it.
#
# Facts that change while an alert fires, such as the worst process, cannot be labels: each change would start a new
# alert. So the text queries recording rules for them. It looks back an hour, because an alert can outlast its series.

fragments:
  - &job_name "{{ $labels.namespace }}/{{ $labels.workload }}"

  # These two set a label selector for the queries that follow them.
  - &select_job |-
    {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
  - &select_namespace |-
    {{- $namespace := printf "cluster=%q,namespace=%q" $labels.cluster $labels.namespace }}

  # Sets $worst to the job's worst memory, and $fds to whether that is its open descriptors.
  - &find_worst |-
    {{- $worst := printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h]))" $job | query }}
    {{- $fds := false }}{{ range $worst }}{{ $fds = eq .Labels.resource "fds" }}{{ end }}

  # " rank 3 workers: host memory +1.2GiB/h since 2026-03-01 14:05 UTC"
  - &growth |-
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

  # ", limit in 3h 20m", in the two largest units. A leak without a forecast is recorded as about 1e12 seconds.
  - &time_left |-
    {{- range printf "round(last_over_time(workload:memslope_worst:seconds_to_limit{%s}[1h])) < 1e10" $job | query }}, limit in
    {{- " " }}{{ humanizeDuration .Value | reReplaceAll `^(\S+ \S+) .*` "$1" }}{{ end }}

  # " Most affected: train.py (pid 41) in container trainer of pod ft-0. Cause: ... Next step: ... 8 pods are leaking."
  #
  # Without a cause, the next step is to attach, and with a cause it is how to find a missing line. Two causes have no line.
  # The agent's own step follows or precedes that, less its sentences about getting a probe in, which name no pod.
  # Those of release 0.1.0 are "Run it with the probe: ..." and "State PYTHONPATH ...".
  - &details |-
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

  # Why a leak that has a forecast does not page.
  - &doubt |-
    {{- range $worst }}
    {{- $memory := printf "%s,pod=%q,container=%q,resource=%q,gpu=%q" $job .Labels.pod .Labels.container .Labels.resource .Labels.gpu }}
    {{- if printf "max(memslope_container_forecast_trusted{%s}) == 0" $memory | query }}
    {{- if printf "max(memslope_job_end_timestamp_seconds{%s}) - time() < min(memslope_container_time_to_limit_seconds{%s})" $job $memory | query }} The job should end before it reaches the limit.
    {{- else }} The evidence does not yet show that the job will reach the limit.{{ end }}
    {{- end }}
    {{- end }}

  # An alert about growth outlasts its job by keepFiringFor, and its last text is that of its resolved notification.
  - &died_since |-
    {{- range printf "max(last_over_time(memslope_container_death_timestamp_seconds{%s,certain='true'}[5m])) > time() - 300" $job | query }}. A process died of memory at {{ slice (humanizeTimestamp .Value) 11 16 }} UTC{{ end }}

  - &growth_summary [*job_name, *select_job, *find_worst, *growth, *time_left, *died_since]

  # Sets $death to the job's latest death that matches $kind. Up to three exporters tell of one death, a few seconds
  # apart, so an account that names the process counts as a minute later, and one that is certain as 20 s later.
  - &find_death |-
    {{- $of := print "last_over_time(memslope_container_death_timestamp_seconds{" $job "," $kind }}
    {{- $ranked := printf `80 + %[1]s,process!="",certain="true"}[20m]) or 60 + %[1]s,process!=""}[20m]) or 20 + %[1]s,certain="true"}[20m]) or %[1]s}[20m])` $of }}
    {{- $death := printf "%s}[20m]) > time() - 1200 and topk(1, %s)" $of $ranked | query }}

  # " It was level at 41 GiB, ... Next step: ..."
  - &death_details |-
    {{- range $death }}{{ with .Labels.explanation }} {{ . }}{{ end }}{{ with .Labels.next_step }} Next step: {{ . }}{{ end }}{{ end }}

  # Sets $blind to one of the job's failing sources: a current one, or else a recent one.
  - &find_failing_source |-
    {{- $blind := printf "topk(1, pod:memslope_blind:info{%s} or on () last_over_time(pod:memslope_blind:info{%s}[1h]))" $job $job | query }}

alerts:
  MemslopeLeak:
    summary: *growth_summary
    description:
      - *select_job
      - *find_worst
      - |-
        {{- if $fds }}The job's count of open file descriptors{{ else }}The job's memory{{ end }} keeps growing and is not levelling off, which usually means a leak.
      - *doubt
      - *details

  MemslopeLeakNearLimit:
    summary: *growth_summary
    description:
      - *select_job
      - *find_worst
      - |-
        {{- "At this rate the job runs out of" }} {{ if $fds }}file descriptors{{ else }}memory{{ end }} within hours. Check that it has a recent checkpoint.
      - *details

  MemslopeLimitImminent:
    summary: *growth_summary
    description:
      - *select_job
      - *find_worst
      - |-
        {{- if $fds }}At this rate the job runs out of file descriptors within minutes. Have it write a checkpoint.
        {{- else }}At this rate the job runs out of memory within minutes. Have it write a checkpoint, or raise its memory limit.{{ end }}
      - *details

  MemslopeStartsNearLimit:
    summary: *growth_summary
    description:
      - The job has just started and may still be loading. Unless the growth stops, it runs out of
      - *select_job
      - *find_worst
      - '{{- if $fds }} file descriptors{{ else }} memory{{ end }} within minutes.'
      - *details

  MemslopeOOMKilled:
    summary:
      - *job_name
      - *select_job
      - |-
        {{- "" }}: OOM-killed after its memory grew
        {{- range printf "topk(1, max_over_time(container:memslope_oom_killed:timestamp{%s}[10m]))" $job | query }}, in{{ with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}{{ end }}
    description:
      - To see what grew, read the memslope agent's log, or the sidecar's termination message in `kubectl describe pod`.
      - *select_job
      - *find_worst
      # The job's worst growth explains the kill only if it was in the host memory of the container that was killed.
      - |-
        {{- if printf "topk(1, last_over_time(workload:memslope_worst:timestamp{%s}[1h])) and on (pod, container, resource) label_replace(max_over_time(container:memslope_oom_killed:timestamp{%s}[10m]), 'resource', 'host', '', '')" $job $job | query }} Last seen in
      - *growth
      - '{{- "." }}{{ end }}'
      - '{{- $kind := `kind="oom-kill"` }}'
      - *find_death
      - *death_details

  MemslopeDiedOfMemory:
    summary:
      - *job_name
      - *select_job
      - &any_kind '{{- $kind := `kind!=""` }}'
      - *find_death
      - |-
        {{- range $death }}: {{ or .Labels.process "a process" }}{{ with .Labels.rank }} rank {{ . }}{{ end }}
        {{- $likely := "" }}{{ if eq .Labels.certain "false" }}{{ $likely = " probably" }}{{ end }}
        {{- if eq .Labels.kind "oom-kill" }} was{{ $likely }} OOM-killed
        {{- else if eq .Labels.kind "gpu-oom" }}{{ $likely }} ran out of GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory
        {{- else if eq .Labels.kind "shm-full" }}{{ $likely }} died of a full /dev/shm
        {{- else }}{{ $likely }} died of too many open files{{ end }}
        {{- with .Labels.pattern }} ({{ . }}){{ end }} at {{ slice (humanizeTimestamp .Value) 0 16 }} UTC
        {{- else }}: a container was OOM-killed{{ end }}
    description:
      - A process of the job died
      - *select_job
      - *any_kind
      - *find_death
      # Without a death series, the alert is from kube-state-metrics.
      - |-
        {{- range $death }}{{ with .Labels.pid }} (pid {{ . }}){{ end }} in{{ with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}.
        {{- else }}
        {{- $killed := printf `last_over_time({__name__=~"kube_pod_container_status_(last_)?terminated_reason",reason="OOMKilled",container!="memslope",cluster=%q,namespace=%q}[15m])` $labels.cluster $labels.namespace }}
        {{- range printf "topk(1, max by (pod, container) (%s) == 1 and on (pod) last_over_time(memslope_source_up{%s}[15m]))" $killed $job | query }} in container {{ .Labels.container }} of pod {{ .Labels.pod }}. Next step: `kubectl memslope -n {{ $labels.namespace }} {{ .Labels.pod }}` shows what is known of it.
        {{- else }}.{{ end }}
        {{- end }}
      - *death_details

  MemslopeAgentDown:
    summary: |-
      {{ $labels.namespace }}: Prometheus cannot scrape {{ $value }} memslope
      {{- if eq $labels.job "memslope-node" }} node agent{{ else }} sidecar{{ end }}
      {{- if gt $value 1.0 }}s{{ end }}, so leaks can go undetected
    description:
      - Check the agent's log, and any NetworkPolicy between it and Prometheus.
      - *select_namespace
      - |-
        {{- range printf "topk(1, pod:memslope_agent_down:info{%s,job=%q})" $namespace $labels.job | query }} Start with pod {{ .Labels.pod }}.{{ end }}

  MemslopeSourceFailing:
    summary:
      - *job_name
      - *select_job
      - *find_failing_source
      - |-
        {{- range $blind }}{{ if not $labels.workload }}{{ .Labels.pod }}{{ end }}: memslope cannot read {{ .Labels.source }} ({{ or .Labels.reason "no answer" }}), so leaks can go undetected{{ end }}
    description:
      - The memslope agent is running, but one of its data sources is not available. Its log has the cause and the fix.
      - *select_job
      - *find_failing_source
      - |-
        {{- range $blind }} Pods affected: {{ $value }}, such as {{ .Labels.pod }}.{{ end }}

  MemslopeSidecarMissing:
    summary: |-
      {{ $labels.namespace }}/{{ $labels.workload }}: {{ $value }} opted-in
      {{- if gt $value 1.0 }} pods run{{ else }} pod runs{{ end }} without the memslope sidecar, so leaks can go undetected
    description: >-
      The pods started before the memslope.io/inject label was set, or while the injector was down.
      If neither is the case, the injector's log says why it skipped them.

  MemslopeSidecarsNotScraped:
    summary: |-
      {{ $labels.namespace }}: Prometheus has discovered none of the memslope sidecars there, so leaks can go undetected
    description: >-
      Check that Prometheus has the scrape job memslope-sidecar, and permission to list and watch pods in that namespace.

  MemslopeSidecarBlocksPod:
    summary: |-
      {{ $labels.namespace }}: {{ $value }} pod{{ if gt $value 1.0 }}s{{ end }} cannot start, because the memslope sidecar fails to start
    description:
      - Fix the sidecar's error, or remove the memslope.io/inject label and recreate the pods.
      - *select_namespace
      - |-
        {{- range printf "topk(1, kube_pod_init_container_status_waiting_reason{%s,container='memslope',reason!='PodInitializing'} == 1)" $namespace | query }} In pod {{ .Labels.pod }}, the error is {{ .Labels.reason }}.{{ end }}

  MemslopeInjectorDown:
    summary: The memslope injector is down or not scraped, so new pods may start without the sidecar
    description: Check the injector's pods, and that Prometheus has the scrape job memslope-injector.

  MemslopeNodeAgentAbsent:
    summary: No memslope node agent is running or scraped, so leaks in the pods that it should watch can go undetected
    description: Check the DaemonSet's events, and that Prometheus has the scrape job memslope-node.

  MemslopeJobCompletedOnEviction:
    summary: |-
      {{ $labels.namespace }}: a job was marked complete when memslope evicted its pod, but its training is probably unfinished
    description: >-
      The pod exited with status 0 on SIGTERM.
      `kubectl -n {{ $labels.namespace }} get events --field-selector reason=CompletedOnEviction` names the job.
      memslope restarts no pods in that namespace until you resume restarts, as the runbook describes.

  MemslopeRestartBreakerOpen:
    summary: memslope has paused automatic restarts, because too many jobs are near their memory limit at once
    description: Look for a common cause, such as a new image or driver. `kubectl memslope -A` lists the jobs.

  MemslopeControllerFailing:
    summary: The memslope controller is down, failing or not scraped, so leaking pods may not be labelled or restarted
    description: >-
      The controller's log and `kubectl memslope -A` show the cause.
      If they show none, check that Prometheus has the scrape job memslope-controller.
