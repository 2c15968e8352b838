{{- if and .Values.injector.enabled (gt (int .Values.injector.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "memslope.metadata" (list . "injector") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "memslope.selector" (list . "injector") | nindent 6 }}
{{- end }}
