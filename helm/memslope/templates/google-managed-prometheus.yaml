{{- if (.Values.googleManagedPrometheus).enabled }}
{{- if .Values.metrics.tls.enabled }}
{{- fail "googleManagedPrometheus does not scrape over TLS. Turn off metrics.tls.enabled, or write the monitors yourself." }}
{{- end }}
{{- range list "cluster" "location" "project_id" }}
{{- if hasKey ($.Values.prometheusRule.alertLabels | default dict) . }}
{{- fail (printf "Google Managed Prometheus sets the label %s itself. Remove it from prometheusRule.alertLabels." .) }}
{{- end }}
{{- end }}
{{- /*
Each component with the labels that come from discovery. Google's collector lets those win, so the node agent and the
controller, whose series name other pods, get neither `namespace` nor `pod`.
*/}}
{{- $components := dict "sidecar" (list "namespace" "pod" "node") }}
{{- if .Values.injector.enabled }}{{ $_ := set $components "injector" (list "namespace" "pod") }}{{ end }}
{{- if .Values.node.enabled }}{{ $_ := set $components "node" (list "node") }}{{ end }}
{{- if (.Values.controller).enabled }}{{ $_ := set $components "controller" list }}{{ end }}
{{- range $component, $discovered := $components }}
{{- $isSidecar := eq $component "sidecar" }}
---
apiVersion: monitoring.googleapis.com/v1
kind: ClusterPodMonitoring
metadata:
  # The name becomes the label `job`, which the rules rely on and which may not be relabelled.
  name: memslope-{{ $component }}
  labels:
    {{- include "memslope.labels" (list $ $component) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- ternary `memslope.io/sidecar: "true"` (include "memslope.selector" (list $ $component)) $isSidecar | nindent 6 }}
  targetLabels:
    metadata: {{ toJson $discovered }}
    {{- if $isSidecar }}
    fromPod:
      # It cannot read annotations.
      - from: memslope.io/action
        to: action
      {{- range $name, $key := include "memslope.ownerLabels" $ | fromYaml }}
      - from: {{ $key | quote }}
        to: {{ $name | quote }}
      {{- end }}
    {{- end }}
  {{- with include "memslope.sampleLimit" (list $ $component) | int }}
  limits:
    samples: {{ . }}
  {{- end }}
  endpoints:
    - port: {{ ternary "memslope" "metrics" $isSidecar }}
      interval: {{ $.Values.podMonitor.interval | default "15s" }}
      {{- with $.Values.podMonitor.scrapeTimeout }}
      timeout: {{ . }}
      {{- end }}
      metricRelabeling:
        {{- include "memslope.metricRelabelings" $ | nindent 8 }}
{{- end }}
---
apiVersion: monitoring.googleapis.com/v1
kind: ClusterRules
metadata:
  name: {{ include "memslope.fullname" . }}
  labels:
    {{- include "memslope.labels" (list . "rules") | nindent 4 }}
spec:
  groups:
    {{- include "memslope.rules.groups" . | trim | nindent 4 }}
{{- end }}
