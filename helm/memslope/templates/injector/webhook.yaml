{{- if .Values.injector.enabled }}
{{- $injector := .Values.injector }}
{{- $name := include "memslope.injector" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "memslope.labels" (list . "injector") | nindent 4 }}
  {{- if $injector.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  {{- range $optIn := list "pod" "namespace" }}
  - name: {{ $optIn }}.inject.memslope.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: {{ $injector.timeoutSeconds }}
    # To repair the sidecar after a later webhook that does not support native sidecars has changed it, and to decide
    # on a Kueue pod group after Kueue's webhook.
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ $.Release.Namespace | quote }}
        path: /inject/{{ $optIn }}
    rules:
      - operations: [CREATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        {{- include "memslope.servedNamespaces" $ | nindent 8 }}
        {{- if eq $optIn "namespace" }}
        - key: memslope.io/inject
          operator: In
          values: ["true"]
        {{- end }}
    # The chart's own pods are labelled "false", so neither webhook is called for them.
    objectSelector:
      matchExpressions:
        - key: memslope.io/inject
          {{- if eq $optIn "pod" }}
          operator: In
          values: ["true"]
          {{- else }}
          operator: DoesNotExist
          {{- end }}
  {{- end }}
{{- end }}
