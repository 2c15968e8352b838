{{- if .Values.node.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "memslope.node" . }}
  labels:
    {{- include "memslope.labels" (list . "node") | nindent 4 }}
rules:
  # Each agent lists only the pods of its own node, but RBAC cannot express that.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # For the memslope.io/action of its pods' namespaces.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- include "memslope.jobRules" . | nindent 2 }}
{{- end }}
