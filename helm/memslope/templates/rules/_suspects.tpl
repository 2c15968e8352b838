{{/*
What the texts say of each growing memory. No alert's condition reads it. The value is the rate of the process or group most to
blame, or without `pid` the container's, in bytes or descriptors. Its other labels are the node, `since` as a Unix time,
the diagnosis, and how many `pods` of the job are growing.
*/}}
{{- define "memslope.rules.suspects" -}}
{{- $memory := include "memslope.by.memory" . }}
{{- $job := include "memslope.by.job" . }}
{{- $diagnosis := "cause, evidence, likely, code_location, next_step" }}
{{- $onset := "memslope_container_growth_onset_timestamp_seconds" }}
- record: container:memslope_suspect:growth_per_second
  expr: |-
    topk by ({{ $memory }}) (1, max by ({{ include "memslope.by.process" . }}, node) (
      memslope_container_suspect_slope_bytes_per_second or memslope_container_fds_slope_per_second
      {{- if include "memslope.rules.isCompatible" . }}
      {{- include "memslope.suspectFallback" . | nindent 6 }}
      {{- end }}
    ))
    * on ({{ $memory }}) group_left (since)
    count_values by ({{ $memory }}) ("since", min by ({{ $memory }}) (60 * floor({{ $onset }} / 60)))
    * on ({{ $memory }}) group_left ({{ $diagnosis }})
    topk by ({{ $memory }}) (1, memslope_container_diagnosis_info or on ({{ $memory }}) {{ $onset }} ^ 0)
    * on ({{ $job }}) group_left (pods)
    count_values by ({{ $job }}) ("pods", count by ({{ $job }}) (group by ({{ $job }}, pod) ({{ $onset }})))
{{- end -}}

{{/*
FALLBACK for the sidecars of release 0.1.0, which keep running after a chart upgrade and name no suspect. Delete it with support for them.

The suspect is the fastest process or group that is leaking, or else the fastest that grows, if it is behind 3% of the memory's growth.
A group stands for its workers. Every pod has these rates, so reading them takes most of the rules' time, and each is read only once:
a leak adds 2^40 to a rate for the first ranking, which `%` takes off, and the container enters the second at 3%, which `/` undoes.
*/}}
{{- define "memslope.suspectFallback" -}}
{{- $memory := include "memslope.by.memory" . -}}
{{- $container := "memslope_container_growth_onset_timestamp_seconds" -}}
{{- $process := `memslope_process_growth_onset_timestamp_seconds{role!="worker"}` -}}
{{- $group := "memslope_group_growth_onset_timestamp_seconds" -}}
or on ({{ $memory }})
topk by ({{ $memory }}) (1,
  topk by ({{ $memory }}) (1,
    (memslope_process_slope_bytes_per_second{role!="worker"} > 0 or memslope_group_slope_bytes_per_second > 0)
    + 2^40 * (memslope_process_leaking{role!="worker"} == 1 or memslope_group_leaking == 1 or 0 * {{ $process }} or 0 * {{ $group }})
  ) % 2^40
  or label_replace(0.03 * (memslope_container_slope_bytes_per_second and {{ $container }}), "scaled", "true", "", "")
)
/ on ({{ $memory }}, scaled) group_left () (
  group by ({{ $memory }}) ({{ $container }}) or label_replace(0.03 * group by ({{ $memory }}) ({{ $container }}), "scaled", "true", "", "")
)
{{- end -}}
