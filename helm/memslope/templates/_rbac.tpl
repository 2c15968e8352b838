{{/* Binds a component's role to its service account. Takes (list $ COMPONENT KIND). */}}
{{- define "memslope.binding" -}}
{{- $ := first . -}}
{{- $name := printf "%s-%s" (include "memslope.fullname" $) (index . 1) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ last . }}Binding
metadata:
  name: {{ $name }}
  {{- if eq (last .) "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "memslope.labels" (initial .) | nindent 4 }}
  {{- if eq (last .) "ClusterRole" }}
  {{- /* `kubectl memslope --attach` takes its image from here, where only an administrator can write. */}}
  annotations:
    memslope.io/image: {{ include "memslope.image" $ | quote }}
    memslope.io/image-pull-policy: {{ $.Values.image.pullPolicy | quote }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ last . }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end -}}
