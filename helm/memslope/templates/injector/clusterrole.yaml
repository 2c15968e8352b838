{{- if .Values.injector.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "memslope.injector" . }}
  labels:
    {{- include "memslope.labels" (list . "injector") | nindent 4 }}
rules:
  # To size the sidecar so that its pod is not refused.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list]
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
  # To see whether a pod could pull the sidecar.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      {{- range . }}
      - {{ .name | quote }}
      {{- end }}
    verbs: [get]
  {{- end }}
{{- end }}
