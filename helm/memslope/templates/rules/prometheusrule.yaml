{{- if include "memslope.wants" (list . "PrometheusRule") }}
{{- $rule := .Values.prometheusRule }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "memslope.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $own := include "memslope.labels" (list . "rules") | fromYaml }}
    {{- merge (dict) ($rule.labels | default .Values.podMonitor.labels) $own | toYaml | nindent 4 }}
spec:
  groups:
    {{- $texts := (.Files.Get "alert-text.yaml" | fromYaml).alerts | required "alert-text.yaml does not parse" }}
    {{- range $group := list "leaks" "blindness" "controller" }}
    - name: memslope-{{ $group }}
      {{- with $rule.interval }}
      interval: {{ . }}
      {{- end }}
      rules:
        {{- $rules := include (print "memslope.rules." $group) $ }}
        {{- range (print "rules:\n" $rules | fromYaml).rules | required (print "the rules do not parse: " $rules) }}
        {{- if .alert }}
        {{- $text := get $texts .alert | required (print "alert-text.yaml lacks " .alert) }}
        {{- $_ := set . "annotations" (dict "summary" (join "\n" $text.summary) "description" (join "\n" $text.description)) }}
        {{- $_ := set . "labels" (merge (dict) $rule.alertLabels .labels) }}
        {{- $_ := set .annotations "runbook_url" (printf "%s#%s" $rule.runbookUrl (lower .alert)) }}
        {{- $board := ternary "job?var-namespace={{ $labels.namespace | urlquery }}&var-workload={{ $labels.workload | urlquery }}" "fleet" (eq $group "leaks") }}
        {{- $_ := set .annotations "dashboard_url" (printf "%s/d/memslope-%s" (trimSuffix "/" $rule.grafanaUrl) $board) }}
        {{- end }}
        {{- if not (has .alert $rule.disabled) }}
        {{- toYaml (list .) | nindent 8 }}
        {{- end }}
        {{- end }}
    {{- end }}
{{- range $rule.disabled }}
{{- if not (hasKey $texts .) }}
{{- fail (printf "prometheusRule.disabled has the unknown alert %s. The alerts are %s" . (keys $texts | sortAlpha | join ", ")) }}
{{- end }}
{{- end }}
{{- end }}
