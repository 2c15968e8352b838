{{/* A PodMonitor's kind and metadata. Takes (list $ COMPONENT). */}}
{{- define "memslope.podMonitor.head" -}}
{{- $ := first . -}}
{{- $metadata := include "memslope.metadata" . | fromYaml -}}
{{- $_ := set $metadata "labels" (merge (dict) $.Values.podMonitor.labels $metadata.labels) -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
{{- end -}}

{{/* The most samples in a scrape, or 0. Takes (list $ COMPONENT). With --reuse-values from release 0.1.0, both are unset. */}}
{{- define "memslope.sampleLimit" -}}
{{- $monitor := (first .).Values.podMonitor -}}
{{- ternary (dig "sampleLimit" 20000 $monitor) (dig "daemonSampleLimit" 200000 $monitor) (eq (last .) "sidecar") | int -}}
{{- end -}}

{{- define "memslope.metricRelabelings" -}}
# Only memslope's metrics and a daemon's own process metrics, so that a job's pod cannot forge other series.
- action: keep
  sourceLabels: [__name__]
  regex: memslope_.+|process_.+
{{- with .Values.podMonitor.metricRelabelings }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* The user's relabelings, which end an endpoint. */}}
{{- define "memslope.podMonitor.relabelings" -}}
{{- with .Values.podMonitor.relabelings }}{{ toYaml . | nindent 8 }}{{ end -}}
{{- end -}}

{{/* An endpoint's settings and first relabelings. Takes (list $ COMPONENT). */}}
{{- define "memslope.podMonitor.endpoint" -}}
{{- $ := first . -}}
{{- $tls := $.Values.metrics.tls -}}
path: /metrics
{{- with $.Values.podMonitor.interval }}
interval: {{ . }}
{{- end }}
{{- with $.Values.podMonitor.scrapeTimeout }}
scrapeTimeout: {{ . }}
{{- end }}
{{- if $.Values.podMonitor.tlsConfig }}
tlsConfig:
  {{- toYaml $.Values.podMonitor.tlsConfig | nindent 2 }}
{{- else if $tls.enabled }}
tlsConfig:
  serverName: {{ $tls.serverName | quote }}
  ca:
    secret:
      name: {{ $tls.secretName }}
      key: ca.crt
{{- end }}
metricRelabelings:
  {{- include "memslope.metricRelabelings" $ | nindent 2 }}
relabelings:
  - action: replace
    targetLabel: job
    replacement: memslope-{{ last . }}
  # The operator's `container` label would override the one that names the watched container.
  - action: labeldrop
    regex: container|endpoint
  - action: replace
    sourceLabels: [__meta_kubernetes_pod_annotation_memslope_io_scheme]
    regex: (https)
    targetLabel: __scheme__
  {{- if has (last .) (list "sidecar" "node") }}
  - action: replace
    sourceLabels: [__meta_kubernetes_pod_node_name]
    targetLabel: node
  {{- end }}
  {{- if eq (last .) "sidecar" }}
  {{- range $name, $key := include "memslope.ownerLabels" $ | fromYaml }}
  - action: replace
    sourceLabels: [__meta_kubernetes_pod_label_{{ regexReplaceAll "[^A-Za-z0-9_]" $key "_" }}]
    targetLabel: {{ $name | quote }}
  {{- end }}
  - action: replace
    sourceLabels: [__meta_kubernetes_pod_annotation_memslope_io_action]
    regex: (ignore|annotate|restart)
    targetLabel: action
  # A sidecar starts after the pod's own init containers, and must not count as down until then.
  - action: drop
    sourceLabels: [__meta_kubernetes_pod_phase]
    regex: Pending
  {{- end }}
{{- end -}}

{{/* The monitor of the injector, the node agent or the controller. Takes (list $ COMPONENT). */}}
{{- define "memslope.podMonitor.own" -}}
{{ include "memslope.podMonitor.head" . }}
spec:
  sampleLimit: {{ include "memslope.sampleLimit" . }}
  namespaceSelector:
    matchNames: [{{ (first .).Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- include "memslope.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # The node agent exports series with the labels of other pods, and so does the controller for their deaths.
      honorLabels: {{ ne (last .) "injector" }}
      {{- include "memslope.podMonitor.endpoint" . | nindent 6 }}
      {{- include "memslope.podMonitor.relabelings" (first .) }}
{{- end -}}
