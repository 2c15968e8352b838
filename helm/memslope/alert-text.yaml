# The annotations of each alert, as Prometheus templates. Helm does not render this file: templates/rules/prometheusrule.yaml
# copies each text into its alert, joins a list into one text, and fills in [KEEP], the range of keepFiringFor, and [OWNER].
# `{{-` at the start of a line removes the line break before it.
#
# Facts that change while an alert fires, such as the worst process, cannot be labels: each change would start a new
# alert. So a text asks for them, in one query (two about a death). Use only the functions that both Prometheus and vmalert have.

fragments:
  - &job_name "{{ $labels.namespace }}/{{ $labels.workload }}"

  # These two set a label selector for the queries that follow them.
  - &select_job |-
    {{- $job := printf "cluster=%q,namespace=%q,workload=%q,workload_kind=%q" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind }}
  - &select_namespace |-
    {{- $namespace := printf "cluster=%q,namespace=%q" $labels.cluster $labels.namespace }}

  # Each sets $growth to the kind of growth that an alert is about, as in its expression.
  - &any_leak '{{- $growth := `growth="leak"` }}'
  - &trusted_leak '{{- $growth := `growth="leak",doubt=""` }}'
  - &trusted_growth '{{- $growth := `growth!="start-up",doubt=""` }}'
  - &start_up '{{- $growth := `growth="start-up"` }}'

  # Sets $worst to the memory with such growth that has the least time left: its suspect, and its growth in an hour.
  # It is empty while an alert outlasts its series.
  - &find_worst |-
    {{- $nearest := printf "bottomk(1, container:memslope_growing:seconds_to_limit{%s,%s})" $job $growth }}
    {{- $worst := printf "3600 * container:memslope_suspect:growth_per_second{%s} + on (pod, container, resource, gpu) group_left (doubt) 0 * %s" $job $nearest | query }}

  # " rank 3 workers: host memory +1.2GiB/h since 2026-03-01 14:05 UTC"
  - &growth |-
    {{- range $worst }}
    {{- if .Labels.rank }} rank {{ .Labels.rank }}{{ else if .Labels.process }} {{ .Labels.process }}{{ else }} pod {{ .Labels.pod }}{{ end }}
    {{- with .Labels.group }} {{ . }}{{ end }}:
    {{- if eq .Labels.resource "fds" }} open file descriptors +{{ humanize .Value }}/h
    {{- else if eq .Labels.resource "gpu" }} GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory +{{ humanize1024 .Value }}B/h
    {{- else if eq .Labels.resource "shm" }} /dev/shm +{{ humanize1024 .Value }}B/h
    {{- else }} host memory +{{ humanize1024 .Value }}B/h{{ end }} since {{ slice (humanizeTimestamp .Labels.since) 0 16 }} UTC
    {{- end }}

  # ", limit in 3h 20m", in the two largest units. Without a forecast, the value is about 1e12 seconds.
  # An alert outlasts its job by keepFiringFor, and its last text is that of its resolved notification. So that tells of a death.
  - &outlook |-
    {{- if not $worst }}: it was growing, and that is no longer reported
    {{- range printf "max(container:memslope_died:timestamp{%s,certain='true'}) > time() - 300" $job | query }}. A process died of memory at {{ slice (humanizeTimestamp .Value) 11 16 }} UTC{{ end }}
    {{- else if lt $value 1e11 }}, limit in {{ printf "%.0f" $value | humanizeDuration | reReplaceAll `^(\S+ \S+) .*` "$1" }}{{ end }}

  - &what_runs_out |-
    {{- range $worst }}
    {{- if eq .Labels.resource "fds" }} file descriptors{{ else if eq .Labels.resource "gpu" }} GPU memory
    {{- else if eq .Labels.resource "shm" }} /dev/shm{{ else }} memory{{ end }}
    {{- else }} memory{{ end }}

  # " Most affected: train.py (pid 41) in container trainer of pod ft-0 on node gpu-7. Cause: ... Next step: ..."
  #
  # Without a cause, the next step is to attach, and with a cause it is how to find a missing line. Two causes have no line.
  # The agent's own step follows or precedes that, less its sentences about getting a probe in, which name no pod.
  # Those of release 0.1.0 are "Run it with the probe: ..." and "State PYTHONPATH ...".
  - &details |-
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

  # The pod of a job that has died may be deleted at any time, so the texts about a death point to Prometheus.
  - &past |-
    {{- " " }}`memslope analyze --prometheus URL --job {{ $labels.namespace }}/{{ $labels.workload }}` shows what its memory did, also after the pod is deleted.

  # Sets $death to the job's latest death, or else to an OOM kill that only kube-state-metrics tells of, which has no `kind`.
  - &find_death |-
    {{- $death := printf "topk(1, container:memslope_died:timestamp{%[1]s} > time() - 15 * 60 or on () container:memslope_kubelet_oom_kill:info{%[1]s})" $job | query }}

  # " It was level at 41 GiB, ... Next step: ..."
  - &death_details |-
    {{- range $death }}{{ with .Labels.explanation }} {{ . }}{{ end }}{{ with .Labels.next_step }} Next step: {{ . }}{{ end }}{{ end }}

  # Sets $killed to a query for the container that MemslopeOOMKilled is about, and $grown to one for its latest growth.
  - &killed |-
    {{- $killed := printf "topk(1, max_over_time(container:memslope_oom_killed:timestamp{%s}[10m1s]))" $job }}
  - &grown |-
    {{- $suspects := printf "container:memslope_suspect:growth_per_second{%s,resource=~'host|shm'}" $job }}
    {{- $grown := printf "last_over_time(%[1]s[25m]) and topk(1, max_over_time(timestamp(%[1]s)[25m:10s]) and on (pod, container) %[2]s)" $suspects $killed }}
  # Sets $killed to that container with its node, which the account of its death or its growth has.
  - &killed_on_node |-
    {{- $killed = printf "topk(1, container:memslope_died:timestamp{%s} and on (pod, container) %[2]s or on () %[3]s or on () %[2]s)" $job $killed $grown }}

  # Sets $blind to one of the job's failing sources: a current one, or else a recent one.
  - &find_failing_source |-
    {{- $blind := printf "topk(1, source:memslope_blind:info{%[1]s} or on () last_over_time(source:memslope_blind:info{%[1]s}[KEEP]))" $job | query }}

  # Sets $down to one of the agents that are down. [OWNER] adds the alert's owner labels to $namespace.
  - &find_down |-
    {{- "" }}[OWNER]
    {{- $down := printf "topk(1, target:memslope_down:info{%s,job=%q})" $namespace $labels.job | query }}

alerts:
  MemslopeLeak:
    summary: [*job_name, *select_job, *any_leak, *find_worst, *growth, *outlook]
    description:
      - *select_job
      - *any_leak
      - *find_worst
      - |-
        {{- $what := "memory" }}{{ range $worst }}{{ if eq .Labels.resource "fds" }}{{ $what = "count of open file descriptors" }}{{ end }}{{ end -}}
        The job's {{ $what }} keeps growing and is not levelling off, which usually means a leak.
        {{- range $worst }}
        {{- if eq .Labels.doubt "job-ends-first" }} The job should end before it reaches the limit.
        {{- else if .Labels.doubt }} The evidence does not yet show that the job will reach the limit.{{ end }}
        {{- end }}
      - *details

  MemslopeLeakNearLimit:
    summary: [*job_name, *select_job, *trusted_leak, *find_worst, *growth, *outlook]
    description:
      - At this rate the job runs out of
      - *select_job
      - *trusted_leak
      - *find_worst
      - *what_runs_out
      - '{{- " " }}within hours. Check that it has a recent checkpoint.'
      - *details

  MemslopeLimitImminent:
    summary: [*job_name, *select_job, *trusted_growth, *find_worst, *growth, *outlook]
    description:
      - At this rate the job runs out of
      - *select_job
      - *trusted_growth
      - *find_worst
      - *what_runs_out
      # Only the limit on host memory can be raised while the job runs.
      - |-
        {{- " " }}within minutes. Have it write a checkpoint
        {{- range $worst }}
        {{- if eq .Labels.resource "host" }}, or raise its memory limit
        {{- else if eq .Labels.resource "shm" }}, or delete the files there that it no longer needs{{ end }}
        {{- end }}.
      - *details

  MemslopeStartsNearLimit:
    summary: [*job_name, *select_job, *start_up, *find_worst, *growth, *outlook]
    description:
      - The job has just started and may still be loading. Unless the growth stops, it runs out of
      - *select_job
      - *start_up
      - *find_worst
      - *what_runs_out
      - '{{- " " }}within minutes.'
      - *details

  MemslopeOOMKilled:
    summary:
      - *job_name
      - *select_job
      - *killed
      - *grown
      - *killed_on_node
      - |-
        {{- "" }}: OOM-killed after its memory grew
        {{- range query $killed }}, in{{ with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}{{ with .Labels.node }} on node {{ . }}{{ end }}{{ end }}
    description:
      - The kernel killed a process of the job.
      - *select_job
      - *killed
      - *grown
      - '{{- $worst := printf "3600 * %s" $grown | query }}{{ if $worst }} Last seen in'
      - *growth
      - '{{- "." }}{{ end }}'
      - '{{- $death := printf "topk(1, container:memslope_died:timestamp{%s,kind=''oom-kill''} and on (pod) %s)" $job $killed | query }}'
      - *death_details
      - *past

  MemslopeDiedOfMemory:
    summary:
      - *job_name
      - *select_job
      - *find_death
      - |-
        {{- range $death }}{{ if not .Labels.kind }}: a container was OOM-killed
        {{- else }}: {{ or .Labels.process "a process" }}{{ with .Labels.rank }} rank {{ . }}{{ end }}
        {{- $likely := "" }}{{ if eq .Labels.certain "false" }}{{ $likely = " probably" }}{{ end }}
        {{- if eq .Labels.kind "oom-kill" }} was{{ $likely }} OOM-killed
        {{- else if eq .Labels.kind "gpu-oom" }}{{ $likely }} ran out of GPU {{ with .Labels.gpu }}{{ . }} {{ end }}memory
        {{- else if eq .Labels.kind "shm-full" }}{{ $likely }} died of a full /dev/shm
        {{- else }}{{ $likely }} died of too many open files{{ end }}
        {{- with .Labels.pattern }} ({{ . }}){{ end }} at {{ slice (humanizeTimestamp .Value) 0 16 }} UTC
        {{- end }}{{ end }}
    description:
      - A process of the job died
      - *select_job
      - *find_death
      - |-
        {{- range $death }}{{ with .Labels.pid }} (pid {{ . }}){{ end }} in{{ with .Labels.container }} container {{ . }} of{{ end }} pod {{ .Labels.pod }}
        {{- with .Labels.node }} on node {{ . }}{{ end }}{{ end }}.
      - *death_details
      - *past

  MemslopeAgentDown:
    summary: |-
      {{ $labels.namespace }}: Prometheus cannot scrape {{ $value }} memslope
      {{- if eq $labels.job "memslope-node" }} node agent{{ else }} sidecar{{ end }}
      {{- if gt $value 1.0 }}s{{ end }}, so leaks can go undetected
    description:
      - Check the agent's log, and any NetworkPolicy between it and Prometheus.
      - *select_namespace
      - *find_down
      - '{{- range $down }} Start with pod {{ .Labels.pod }}{{ with .Labels.node }} on node {{ . }}{{ end }}.{{ end }}'

  MemslopeSourceFailing:
    summary:
      - *job_name
      - *select_job
      - *find_failing_source
      - |-
        {{- range $blind }}{{ if not $labels.workload }}{{ .Labels.pod }}{{ with .Labels.node }} on node {{ . }}{{ end }}{{ end }}: memslope cannot read
        {{- " " }}{{ .Labels.source }} ({{ or .Labels.reason "no answer" }}), so leaks can go undetected{{ end }}
    description:
      - The memslope agent is running, but one of its data sources is not available.
      - *select_job
      - *find_failing_source
      - |-
        {{- range $blind }}{{ if eq .Labels.reason "left-to-node" }} The sidecar leaves the GPUs to the node agent. Check that one runs on that node, and its log.
        {{- else }} Its log has the cause and the fix.{{ end }}{{ end }}
      - '{{- range $blind }} Pods affected: {{ $value }}, such as {{ .Labels.pod }}{{ with .Labels.node }} on node {{ . }}{{ end }}.{{ end }}'

  MemslopeSidecarMissing:
    summary: |-
      {{ $labels.namespace }}/{{ $labels.workload }}: {{ $value }} opted-in
      {{- if gt $value 1.0 }} pods run{{ else }} pod runs{{ end }} without the memslope sidecar, so leaks can go undetected
    description: |-
      {{- $reason := "" }}
      {{- range printf "topk(1, last_over_time(memslope_injector_missed_pods{cluster=%q,pod_namespace=%q,workload=%q,workload_kind=%q,reason!=''}[KEEP]))" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind | query }}{{ $reason = .Labels.reason }}{{ end }}
      {{- if not $reason }}The pods started before the memslope.io/inject label was set, or while the injector was down. New ones get the sidecar, and the node agent's node.podSelector can cover these.
      {{- else }}memslope left the sidecar out ({{ $reason }})
      {{- if eq $reason "quota" "kueue" }}, because the job would not fit its quota with it
      {{- else if eq $reason "limit-range" }}, because a LimitRange leaves no room for it
      {{- else if eq $reason "argo" "pid-1" }}, because the pods rely on their own PID 1{{ end }}. Their annotation memslope.io/left-out has the details.
      {{- " " }}The node agent (node.enabled=true) watches such pods, which ends this alert.
      {{- end }} If they need no watching, label them and their template memslope.io/inject=false.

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

  MemslopeQuotaBlocksJob:
    summary: |-
      {{ $labels.namespace }}/{{ $labels.workload }}: the job cannot create its pods, because memslope sidecars take up the ResourceQuota
      {{- range printf "topk(1, max_over_time(memslope_injector_blocked_jobs{cluster=%q,pod_namespace=%q,workload=%q,workload_kind=%q}[KEEP]))" $labels.cluster $labels.namespace $labels.workload $labels.workload_kind | query }} {{ .Labels.quota }}{{ end }}
    description: >-
      Raise the quota, or run the job without sidecars: label its pod template memslope.io/inject=false and recreate it.
      `kubectl -n {{ $labels.namespace }} get events --field-selector reason=MemslopeQuotaBlocksJob` has the figures.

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
