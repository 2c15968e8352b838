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

{{/* An endpoint's settings and first relabelings. Takes (list $ COMPONENT). */}}
{{- define "memslope.podMonitor.endpoint" -}}
{{- $ := first . -}}
{{- $tls := $.Values.metrics.tls -}}
path: /metrics
{{- with $.Values.podMonitor.interval }}
interval: {{ . }}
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
  # Only memslope's metrics and a daemon's own process metrics, so that a job's pod cannot forge other series.
  - action: keep
    sourceLabels: [__name__]
    regex: memslope_.+|process_.+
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
  {{- if eq (last .) "sidecar" }}
  - action: replace
    sourceLabels: [__meta_kubernetes_pod_annotation_memslope_io_action]
    regex: (ignore)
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
{{- end -}}
