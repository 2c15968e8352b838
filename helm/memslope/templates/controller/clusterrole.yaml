{{- if (.Values.controller).enabled }}
{{- $restart := .Values.controller.restart | default dict }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "memslope.controller" . }}
  labels:
    {{- include "memslope.labels" (list . "controller") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if or $restart.enabled $restart.dryRun }}
  # To check that a job would survive the eviction of a pod.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [get]
  {{- end }}
  {{- if and $restart.enabled (not $restart.dryRun) }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
{{- end }}
