# For a Prometheus without the operator, running in the cluster. It needs to list and watch pods.
# With metrics.tls.enabled, give each job a tls_config with ca_file and server_name.
scrape_configs:
  - job_name: memslope-sidecar
    # `namespace` and `pod` come from discovery, so that no pod can export series for another.
    honor_labels: false
    sample_limit: 20000
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: memslope.io/sidecar=true}]
    relabel_configs:
      # A sidecar is not down while it waits for the pod's init containers, nor after the job has ended.
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_phase]
        regex: memslope;(Running|Unknown)
      - source_labels: [__meta_kubernetes_pod_annotation_memslope_io_action]
        regex: (ignore|annotate|restart)
        target_label: action
      # One such rule for each of the chart's ownerLabels:
      # - {source_labels: [__meta_kubernetes_pod_label_team], target_label: team}
      # Pods on the host network declare no port. A node's sidecars share one, so each scrape names its pod's UID.
      - source_labels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_memslope_io_port]
        regex: ([0-9.]+);([0-9]+)
        replacement: $1:$2
        target_label: __address__
      - source_labels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_memslope_io_port]
        regex: (.*:.*);([0-9]+)
        replacement: "[$1]:$2"
        target_label: __address__
      - {source_labels: [__meta_kubernetes_pod_uid], target_label: __param_pod}
      - &scheme
        source_labels: [__meta_kubernetes_pod_annotation_memslope_io_scheme]
        regex: (https)
        target_label: __scheme__
      - &namespace {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - &pod {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - &node {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
    metric_relabel_configs: &only-memslope
      - {action: keep, source_labels: [__name__], regex: memslope_.+|process_.+}

  - job_name: memslope-node
    # The node agent labels series with the pods that it watches. So could anyone who can create a pod in a namespace below.
    honor_labels: true
    sample_limit: 200000
    kubernetes_sd_configs:
      - role: pod
        # Keep only the namespace that memslope is installed in.
        namespaces: &memslope-namespace {names: [memslope, default]}
        selectors: [{role: pod, label: "app.kubernetes.io/name=memslope,app.kubernetes.io/component=node"}]
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_controller_kind, __meta_kubernetes_pod_container_port_name]
        regex: DaemonSet;metrics
      - *scheme
      - *namespace
      - *pod
      - *node
    metric_relabel_configs: *only-memslope

  - job_name: memslope-injector
    sample_limit: 200000
    kubernetes_sd_configs:
      - role: pod
        namespaces: *memslope-namespace
        selectors: [{role: pod, label: "app.kubernetes.io/name=memslope,app.kubernetes.io/component=injector"}]
    relabel_configs: &own-pods
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_phase]
        regex: metrics;(Pending|Running|Unknown)
      - *scheme
      - *namespace
      - *pod
    metric_relabel_configs: *only-memslope

  - job_name: memslope-controller
    # The controller labels each death by memory with the pod that died.
    honor_labels: true
    sample_limit: 200000
    kubernetes_sd_configs:
      - role: pod
        namespaces: *memslope-namespace
        selectors: [{role: pod, label: "app.kubernetes.io/name=memslope,app.kubernetes.io/component=controller"}]
    relabel_configs: *own-pods
    metric_relabel_configs: *only-memslope
