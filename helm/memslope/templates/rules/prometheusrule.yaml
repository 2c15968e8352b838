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
    {{- $known := list }}
    {{- range $group := list "leaks" "blindness" "controller" }}
    - name: memslope-{{ $group }}
      {{- with $rule.interval }}
      interval: {{ . }}
      {{- end }}
      rules:
        {{- /* In these templates, Prometheus's own template brackets are written with percent signs. */}}
        {{- $text := include (print "memslope.rules." $group) $ | replace "<%" "{{" | replace "%>" "}}" }}
        {{- range (print "rules:\n" $text | fromYaml).rules | required (print "the rules do not parse: " $text) }}
        {{- if .alert }}
        {{- $known = append $known .alert }}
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
{{- if not (has . (concat $known (list "MemslopeInjectorDown" "MemslopeNodeAgentAbsent"))) }}
{{- fail (printf "prometheusRule.disabled has %s. The alerts are %s" . (join ", " $known)) }}
{{- end }}
{{- end }}
{{- end }}
