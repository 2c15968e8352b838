{{- if include "memslope.wants" (list . "PodMonitor") }}
{{ include "memslope.podMonitor.head" (list . "sidecar") }}
spec:
  sampleLimit: {{ include "memslope.sampleLimit" (list . "sidecar") }}
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      memslope.io/sidecar: "true"
  podMetricsEndpoints:
    - port: memslope
      honorLabels: false
      {{- include "memslope.podMonitor.endpoint" (list . "sidecar") | nindent 6 }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_uid]
          targetLabel: __param_pod
      {{- include "memslope.podMonitor.relabelings" . }}
    # Pods on the host network declare no port. A node's sidecars share one, so each scrape names its pod's UID.
    - honorLabels: false
      {{- include "memslope.podMonitor.endpoint" (list . "sidecar") | nindent 6 }}
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_number]
          regex: memslope;
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_memslope_io_port]
          regex: ([0-9.]+);([0-9]+)
          replacement: $1:$2
          targetLabel: __address__
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_memslope_io_port]
          regex: (.*:.*);([0-9]+)
          replacement: "[$1]:$2"
          targetLabel: __address__
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_uid]
          targetLabel: __param_pod
      {{- include "memslope.podMonitor.relabelings" . }}
{{- end }}
