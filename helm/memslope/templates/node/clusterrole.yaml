{{- if .Values.node.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "memslope.node" . }}
  labels:
    {{- include "memslope.labels" (list . "node") | nindent 4 }}
rules:
  # Each agent asks only for its own node's, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
{{- end }}
