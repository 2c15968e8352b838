{{/*
FALLBACK for the sidecars of release 0.1.0, which keep running after a chart upgrade and do not export
memslope_container_suspect_slope_bytes_per_second. Delete this file, and its two uses in _leaks.tpl, with support for them.

Candidates are the growing processes and groups behind at least 3% of the worst memory's growth. A group stands for its
workers. The suspect is the fastest candidate that is leaking, or else the fastest.
No other rules read per-process series. These read each metric only once, as that takes most of their time.
*/}}
{{- define "memslope.rules.suspectFallback" -}}
{{- $job := include "memslope.by.job" . }}
{{- $memory := include "memslope.by.memory" . }}
{{- $process := include "memslope.by.process" . }}
- record: process:memslope_fallback_candidate:slope_bytes_per_second
  expr: |-
    max by ({{ $process }}) (
      memslope_process_slope_bytes_per_second{role!="worker"} and memslope_process_growth_onset_timestamp_seconds{role!="worker"}
      or
      memslope_group_slope_bytes_per_second and memslope_group_growth_onset_timestamp_seconds
    )
    > on ({{ $memory }}) group_left () 0.03 * container:memslope_worst:slope_bytes_per_second
    unless on ({{ $memory }}) memslope_container_suspect_slope_bytes_per_second
- record: process:memslope_fallback_suspect:slope_bytes_per_second
  expr: |-
    topk by ({{ $job }}) (1,
      process:memslope_fallback_candidate:slope_bytes_per_second
      and on ({{ $process }}) (memslope_process_leaking{role!="worker"} == 1 or memslope_group_leaking == 1)
    )
    or on ({{ $job }})
    topk by ({{ $job }}) (1, process:memslope_fallback_candidate:slope_bytes_per_second)
{{- end -}}
