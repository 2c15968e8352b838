{{- if .Values.injector.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "memslope.injector" . }}
  labels:
    {{- include "memslope.labels" (list . "injector") | nindent 4 }}
rules:
  # To keep the sidecar's resources within the namespace's LimitRange.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list]
  {{- include "memslope.jobRules" . | nindent 2 }}
  {{- if .Values.injector.countMissedPods }}
  - apiGroups: [""]
    resources: [namespaces, pods]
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
