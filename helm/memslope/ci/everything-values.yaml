imagePullSecrets: [{name: registry}]
logLevel: debug
logFormat: json
agent:
  interval: 0.5
  runtimeClassName: nvidia
  env: {MEMSLOPE_MAX_PROCESSES: 64}
injector:
  excludedNamespaces: [istio-system]
  namespaceSelector: {matchLabels: {team: ml}}
  priorityClassName: system-cluster-critical
node:
  enabled: true
  podSelector: team in (ml, research)
  runtimeClassName: nvidia
metrics: {tls: {enabled: true}}
podMonitor: {enabled: true, labels: {release: monitoring}}
prometheusRule:
  enabled: true
  nearLimit: 6h
  alertLabels: {team: ml-platform}
  grafanaUrl: https://grafana.example/
dashboards: {annotations: {grafana_folder: memslope}}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
controller:
  enabled: true
  prometheusUrl: https://mimir.example/prometheus
  prometheus:
    basicAuthSecret: mimir-login
    caSecret: mimir-ca
    tenant: research
    labels:
      cluster: east
  namespaces: [ml, vision]
  restart:
    enabled: true
