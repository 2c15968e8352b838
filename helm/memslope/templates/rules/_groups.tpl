{{/* All rule groups, as a YAML list. Each alert gets its text, its links and its owner here. */}}
{{- define "memslope.rules.groups" -}}
{{- $rule := .Values.prometheusRule }}
{{- $texts := (.Files.Get "alert-text.yaml" | fromYaml).alerts | required "alert-text.yaml does not parse" }}
{{- $owners := include "memslope.ownerLabels" . | fromYaml }}
{{- $keep := include "memslope.range" $rule.keepFiringFor }}
{{- $ofOwner := "" }}
{{- range $name, $_ := $owners }}{{ $ofOwner = printf `%s{{ $namespace = printf "%%s,%s=%%q" $namespace $labels.%s }}` $ofOwner $name $name }}{{ end }}
{{- /* An owner label in alertLabels is the default for pods that lack it. */}}
{{- $labels := merge (dict) $rule.alertLabels }}
{{- range $name, $value := $rule.alertLabels }}
{{- if hasKey $owners $name }}
{{- $_ := set $labels $name (printf "{{ with $labels.%s }}{{ . }}{{ else }}%s{{ end }}" $name $value) }}
{{- end }}
{{- end }}
{{- /*
Prometheus keeps an alert's state through a reload only if its group, its name and its rule's labels stay the same.
An alert reads scraped series, and recorded ones that are made of scraped ones only.
*/}}
{{- $groups := list
  (list "leaks" "ignored" "deaths" "suspects" "growth")
  (list "blindness" "blindness" "blocked")
  (list "controller" "controller")
}}
{{- if include "memslope.rules.isCompatible" . }}{{ $groups = append $groups (list "compatibility" "compatibility") }}{{ end }}
{{- range $groups }}
{{- $group := first . }}
- name: memslope-{{ $group }}
  {{- with $rule.interval }}
  interval: {{ . }}
  {{- end }}
  rules:
    {{- $rules := "rules:" }}
    {{- range rest . }}{{ $rules = print $rules "\n" (include (print "memslope.rules." .) $) }}{{ end }}
    {{- range $entry := ($rules | fromYaml).rules | required (print "the rules do not parse: " $rules) }}
    {{- if .alert }}
    {{- if and $owners .ownerFrom }}{{ $_ := set . "expr" (include "memslope.withOwner" (list $ .)) }}{{ end }}
    {{- $_ := unset . "ownerFrom" }}
    {{- $_ := set . "labels" (merge (dict) $labels .labels) }}
    {{- $board := ternary "job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{ $labels.workload | urlquery }}" "fleet" (eq $group "leaks") }}
    {{- $_ := set . "annotations" (dict
      "runbook_url" (printf "%s#%s" $rule.runbookUrl (lower .alert))
      "dashboard_url" (printf "%s/d/memslope-%s" (trimSuffix "/" $rule.grafanaUrl) $board)
    ) }}
    {{- range $name, $text := get $texts .alert | required (print "alert-text.yaml lacks " .alert) }}
    {{- $_ := set $entry.annotations $name (join "\n" $text | replace "[KEEP]" $keep | replace "[OWNER]" $ofOwner) }}
    {{- end }}
    {{- end }}
    {{- if not (has .alert $rule.disabled) }}
    {{- toYaml (list .) | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- range $rule.disabled }}
{{- if not (hasKey $texts .) }}
{{- fail (printf "prometheusRule.disabled has the unknown alert %s. The alerts are %s" . (keys $texts | sortAlpha | join ", ")) }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Whether to keep the rules for release 0.1.0. With --reuse-values from that release, the value is unset. */}}
{{- define "memslope.rules.isCompatible" }}{{ if dig "compatibility" true .Values.prometheusRule }}true{{ end }}{{ end }}
