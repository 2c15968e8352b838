{{/* The alerts about growing memory. Each job gets one alert of a name, however many of its pods are affected. */}}
{{- define "memslope.rules.growth" -}}
{{- $rule := .Values.prometheusRule }}
{{- $job := include "memslope.by.job" . }}
{{- $memory := include "memslope.by.memory" . }}
{{- $left := "memslope_container_time_to_limit_seconds" }}
{{- $trusted := "memslope_container_forecast_trusted" }}
{{- $onset := "memslope_container_growth_onset_timestamp_seconds" }}
{{- $growing := "container:memslope_growing:seconds_to_limit" }}

{{- /*
Each memory that leaks, or whose growth has a trusted forecast. `growth` is leak, start-up or other: loading a model looks just
like a fast leak, so growth during start-up only warns. A leak whose forecast is not trusted has a `doubt`. One without a forecast
gets 1e12 minus its rate, so that it sorts after all forecasts, fastest first.

Sidecars of release 0.1.0 do not say what they trust. A leak's forecast then always counts, and that of other growth once the
growth has lasted as long as the time left.
*/}}
- record: {{ $growing }}
  expr: |-
    min by ({{ $memory }}, node, action, growth, doubt) (
      label_replace(
        (
          label_replace(
            {{ $left }} and {{ $trusted }} == 0
            and {{ $left }} > on ({{ $job }}, pod) group_left ()
            max by ({{ $job }}, pod) (memslope_job_end_timestamp_seconds) - time(),
            "doubt", "job-ends-first", "", ""
          )
          or ignoring (doubt) label_replace({{ $left }} and {{ $trusted }} == 0, "doubt", "weak-evidence", "", "")
          or ignoring (doubt) {{ $left }}
          or on ({{ $memory }}) 1e12 - memslope_container_suspect_slope_bytes_per_second
          or on ({{ $memory }}) 1e12 + 0 * {{ $onset }}
        )
        and on ({{ $memory }}) memslope_container_leaking == 1,
        "growth", "leak", "", ""
      )
      or on ({{ $memory }})
      (
        {{ $left }} unless {{ $trusted }} == 0
        unless ({{ $left }} > time() - {{ $onset }} unless {{ $trusted }})
      )
      * on ({{ $job }}, pod, container) group_left (growth) (
        label_replace(
          group by ({{ $job }}, pod, container) (memslope_container_start_time_seconds > time() - {{ include "memslope.seconds" $rule.startUp }}),
          "growth", "start-up", "", ""
        )
        or ignoring (growth) label_replace(group by ({{ $job }}, pod, container) ({{ $left }}), "growth", "other", "", "")
      )
    )

{{- /*
The memories that were growing when their agent was last heard: for an hour while its sidecar is down, and for 10 minutes after
its node agent was down or replaced. Their time left is unknown.
*/}}
- record: container:memslope_unwatched:seconds_to_limit
  expr: |-
    1e12 * group by ({{ $memory }}, action) (
      last_over_time({{ $onset }}[1h]) and on (cluster, namespace, pod) up{job="memslope-sidecar"} == 0
      or
      last_over_time({{ $onset }}{job="memslope-node"}[10m]) and on (cluster, instance) (
        last_over_time(up{job="memslope-node"}[10m]) unless on (cluster, instance) up{job="memslope-node"} == 1
      )
    )

{{- /* Whoever raises keepFiringFor above its default wants an alert to outlast a pause, which the agent reports as an all-clear. */}}
{{- $heedsAllClear := le (include "memslope.seconds" $rule.keepFiringFor | int) 120 }}
{{- if $heedsAllClear }}
{{- /*
The memories that grew lately and for which the agent now gives the all-clear, which a missing series is not. A risk of 0 for host
memory also stands for the container's other memories, if they have stopped growing and no source fails. That reads far fewer series.
*/}}
- record: container:memslope_all_clear:info
  expr: |-
    group by ({{ $memory }}) (
      {{ $trusted }} == 0
      or
      last_over_time({{ $onset }}[10m]) and on ({{ $job }}, pod, container) memslope_container_risk{resource="host"} == 0
      unless on ({{ $memory }}) ({{ $trusted }} == 1 or {{ $onset }}{resource!="host"})
      unless on ({{ $job }}, pod) memslope_source_gap{severity="failing"}
    )
{{- end }}

{{- /*
`starts` raises the alert. The two about leaks start from scraped series, which vmalert sees an interval sooner than recorded ones.
A firing alert stays while its `series` has been within 1.5 times its `seconds` lately, or its agent is not heard. So a failed
scrape, or a forecast that jumps, does not resolve it. The value is the time left.
*/}}
{{- $near := include "memslope.seconds" $rule.nearLimit }}
{{- $imminent := include "memslope.seconds" $rule.imminentLimit }}
{{- $alerts := list
  (dict "name" "MemslopeLeak" "severity" "warning" "series" `{growth="leak"}`
    "starts" (print "1e12 * (memslope_container_leaking == 1) or " $growing `{growth="leak"}`))
  (dict "name" "MemslopeLeakNearLimit" "severity" "critical" "series" `{growth="leak", doubt=""}` "seconds" $near
    "starts" (print $left " < " $near " and memslope_container_leaking == 1 unless " $trusted " == 0"))
  (dict "name" "MemslopeLimitImminent" "severity" "critical" "series" `{growth!="start-up", doubt=""}` "seconds" $imminent)
  (dict "name" "MemslopeStartsNearLimit" "severity" "warning" "series" `{growth="start-up"}` "seconds" $imminent)
}}
{{- range $alerts }}
- alert: {{ .name }}
  expr: |-
    min by ({{ $job }}) (
      (
        {{ .starts | default (print $growing .series " < " .seconds) }}
        or
        (
          min_over_time({{ $growing }}{{ .series }}{{ include "memslope.range" $rule.keepFiringFor }}){{ with .seconds }} < 1.5 * {{ . }}{{ end }}
          or container:memslope_unwatched:seconds_to_limit
        )
        {{- if $heedsAllClear }}
        unless on ({{ $memory }}) container:memslope_all_clear:info
        {{- end }}
        {{ include "memslope.whileFiring" (list $ .name) }}
      )
      unless on ({{ $job }}) workload:memslope_ignored:info
      unless on (cluster, namespace, action) namespace:memslope_ignored:info
    )
  for: {{ $rule.for }}
  labels:
    severity: {{ .severity }}
  ownerFrom: [{{ $left }}{{ if not .seconds }}, {{ $onset }}{{ end }}]
{{- end }}
{{- end -}}
