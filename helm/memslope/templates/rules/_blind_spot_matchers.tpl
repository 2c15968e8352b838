{{/* Written by `make generate` from SourceIssue.is_blind_spot in exporter/memslope/model/issues.py. */}}
{{- define "memslope.blindSpots.bySeverity" }}severity="failing"{{ end }}
{{- define "memslope.blindSpots.byReason" }}reason=~"gpu-unjudged|lagging|left-to-node|starting|unreadable|upper-bound"{{ end }}
