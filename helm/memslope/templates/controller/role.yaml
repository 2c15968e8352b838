{{- if (.Values.controller).enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "memslope.metadata" (list . "controller") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "memslope.controller" . }}]
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "memslope.controller" . }}]
    verbs: [get, patch]
  # To recreate the Lease after someone deletes it to force an election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
{{- end }}
