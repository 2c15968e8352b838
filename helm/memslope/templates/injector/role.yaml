{{- if .Values.injector.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "memslope.metadata" (list . "injector") | nindent 2 }}
rules:
  # To read its own pod, so that it injects the image that it runs.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  {{- if not .Values.injector.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "memslope.injector" . }}]
    verbs: [get, patch]
  {{- end }}
{{- end }}
