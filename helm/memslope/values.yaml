# README.md describes each value.

image:
  repository: memslope
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""
logLevel: info
logFormat: text
ownerLabels: []

agent:
  interval: 5s
  sustain: 10m
  port: 9847
  runAsNonRoot: false
  gpuAccess: auto
  runtimeClassName: ""
  env: {}
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      cpu: 100m

injector:
  enabled: true
  replicas: 2
  port: 9443
  timeoutSeconds: 5
  excludedNamespaces: []
  namespaceSelector: {}
  countMissedPods: true
  certManager:
    enabled: false
    issuerRef: {}
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
    limits:
      memory: 256Mi
  podSecurityContext:
    runAsNonRoot: true
    seccompProfile:
      type: RuntimeDefault
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

node:
  enabled: false
  gpuPods: true
  podSelector: ""
  statePath: /var/lib/memslope
  updateStrategy: {}
  runtimeClassName: ""
  env: {}
  volumes: []
  volumeMounts: []
  resources:
    requests:
      cpu: 20m
      memory: 96Mi
    limits:
      memory: 512Mi
  securityContext:
    runAsUser: 0
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
      add: [SYS_PTRACE, DAC_READ_SEARCH]
    seccompProfile:
      type: RuntimeDefault
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations:
    - operator: Exists
      effect: NoSchedule
  affinity: {}

controller:
  enabled: false
  replicas: 2
  prometheusUrl: ""
  prometheus:
    tokenSecret: ""
    serviceAccountToken: false
    basicAuthSecret: ""
    caSecret: ""
    tenant: ""
    tenantHeader: X-Scope-OrgID
    labels: {}
  interval: 30s
  maxAge: 2m
  namespaces: []
  restart:
    enabled: false
    dryRun: false
    minLeakAge: 30m
    horizon: 30m
    cooldown: 30m
    maxPerJob: 3
    maxPerHour: 5
    breakerJobs: 10
    breakerShare: 0.1
  resources:
    requests:
      cpu: 20m
      memory: 128Mi
    limits:
      memory: 512Mi
  podSecurityContext:
    runAsNonRoot: true
    seccompProfile:
      type: RuntimeDefault
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

metrics:
  tls:
    enabled: false
    secretName: memslope-metrics-tls
    serverName: memslope

podMonitor:
  enabled: auto
  labels: {}
  interval: 15s
  scrapeTimeout: ""
  sampleLimit: 20000
  daemonSampleLimit: 200000
  relabelings: []
  metricRelabelings: []
  tlsConfig: {}

googleManagedPrometheus:
  enabled: false

prometheusRule:
  enabled: auto
  labels: {}
  nearLimit: 4h
  imminentLimit: 10m
  startUp: 10m
  for: 1m
  blindFor: 5m
  keepFiringFor: 2m
  interval: ""
  disabled: []
  compatibility: true
  alertLabels: {}
  grafanaUrl: ""
  runbookUrl: docs/runbook.md

dashboards:
  enabled: true
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

networkPolicy:
  enabled: false
  metricsFrom: []
  webhookFrom: []
