# GKE mounts the driver only into containers that request a GPU, so the node agent mounts it from the host.
node:
  enabled: true
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]
  env: {LD_LIBRARY_PATH: /usr/local/nvidia/lib64}
  volumes: [{name: driver, hostPath: {path: /home/kubernetes/bin/nvidia}}]
  volumeMounts: [{name: driver, mountPath: /usr/local/nvidia, readOnly: true}]
  securityContext: {privileged: true, allowPrivilegeEscalation: true}
