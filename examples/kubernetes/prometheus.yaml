# A small Prometheus for docs/quickstart.md, which also makes its ConfigMap.
# It is for a trial only: it has no authentication, and its data goes with its pod.
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus, namespace: memslope}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: memslope-quickstart-prometheus}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: memslope-quickstart-prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: memslope-quickstart-prometheus}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: memslope}
---
apiVersion: v1
kind: Service
metadata: {name: prometheus, namespace: memslope}
spec:
  selector: {app: prometheus}
  ports:
    - {name: web, port: 9090}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: prometheus, namespace: memslope}
spec:
  selector:
    matchLabels: {app: prometheus}
  template:
    metadata:
      labels: {app: prometheus}
    spec:
      serviceAccountName: prometheus
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prometheus
          image: docker.io/prom/prometheus:v3.5.0
          command: [/bin/prometheus, --config.file=/config/prometheus.yml, --storage.tsdb.path=/data]
          readinessProbe:
            httpGet: {path: /-/ready, port: 9090}
            periodSeconds: 2
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: prometheus}}
        - {name: data, emptyDir: {}}
