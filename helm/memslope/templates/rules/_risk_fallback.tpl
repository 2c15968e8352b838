{{/*
FALLBACK for the sidecars of release 0.1.0, which keep running after a chart upgrade and do not export
memslope_container_risk. Delete this file, and its two uses in _leaks.tpl, with support for them.

A leak's forecast always counts. Other growth counts once it has lasted as long as the time left. While an alert fires,
that bound is 1.5 times as wide, so that it does not flap.
*/}}
{{- define "memslope.rules.riskFallback" -}}
{{- $left := "memslope_container_time_to_limit_seconds" }}
{{- $lasted := "(time() - memslope_container_growth_onset_timestamp_seconds)" }}
- record: container:memslope_fallback_trusted:seconds_to_limit
  expr: |-
    min by ({{ include "memslope.by.memory" . }}) (
      (
        {{ $left }} and memslope_container_leaking == 1
        or
        {{ $left }} unless {{ $left }} > {{ $lasted }}
        or
        {{ $left }} unless {{ $left }} > 1.5 * {{ $lasted }}
        {{ include "memslope.whileFiring" (list $ "Memslope(LimitImminent|StartsNearLimit)") }}
      )
      unless memslope_container_risk
    )
{{- end -}}
