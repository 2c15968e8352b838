{{- if .Values.injector.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "memslope.injector" . }}
  labels:
    {{- include "memslope.labels" (list . "injector") | nindent 4 }}
rules:
  # To keep the sidecar within the namespace's LimitRanges and quotas. Pods tell how much of a quota is a job's own,
  # and how much is taken by sidecars.
  - apiGroups: [""]
    resources: [limitranges, resourcequotas, pods]
    verbs: [list]
  {{- include "memslope.jobRules" . | nindent 2 }}
  # In a namespace with a quota: to count the pods that a job runs at once, and to leave room for jobs that lack pods.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, mpijobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, list]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get, list]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get, list]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list]
  # To learn that a quota has refused a job's pod, and to say so on the job if sidecars are the cause.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, patch]
  {{- with .Values.agent.runtimeClassName }}
  # To check the RuntimeClass before a pod is made to name it.
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    resourceNames: [{{ . | quote }}]
    verbs: [get]
  {{- end }}
  {{- if .Values.injector.countMissedPods }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  {{- end }}
  {{- if not .Values.injector.certManager.enabled }}
  # To write its certificate into its own webhook.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ include "memslope.injector" . }}]
    verbs: [get, patch]
  {{- end }}
  {{- with .Values.imagePullSecrets }}
  # To check that a namespace has the pull secret for the sidecar's image.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      {{- range . }}
      - {{ .name | quote }}
      {{- end }}
    verbs: [get]
  {{- end }}
{{- end }}
