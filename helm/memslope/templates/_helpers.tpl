{{- define "memslope.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-memslope" .Release.Name) (contains "memslope" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "memslope.injector" -}}{{ include "memslope.fullname" . }}-injector{{- end -}}
{{- define "memslope.controller" -}}{{ include "memslope.fullname" . }}-controller{{- end -}}
{{- define "memslope.node" -}}{{ include "memslope.fullname" . }}-node{{- end -}}

{{- define "memslope.image" -}}
{{- $tag := include "memslope.text" (.Values.image.tag | default .Chart.AppVersion) -}}
{{ .Values.image.repository }}{{ if .Values.image.digest }}@{{ .Values.image.digest }}{{ else }}:{{ $tag }}{{ end }}
{{- end -}}

{{/* A values file gives numbers as floats, and a large one would be printed with an exponent. */}}
{{- define "memslope.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* These two take (list $ COMPONENT). */}}
{{- define "memslope.selector" -}}
app.kubernetes.io/name: memslope
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "memslope.labels" -}}
{{- $ := first . -}}
{{ include "memslope.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The metadata of a namespaced object that is named after its component. Takes (list $ COMPONENT). */}}
{{- define "memslope.metadata" -}}
name: {{ include "memslope.fullname" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "memslope.labels" . | nindent 2 }}
{{- end -}}

{{/* What the pods of all components have in common. Takes (list $ COMPONENT). */}}
{{- define "memslope.podMetadata" -}}
{{- $ := first . -}}
labels:
  {{- include "memslope.labels" . | nindent 2 }}
  memslope.io/inject: "false"
annotations:
  memslope.io/scheme: {{ ternary "https" "http" $.Values.metrics.tls.enabled }}
  {{- with (get $.Values (last .)).podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "memslope.podSettings" -}}
{{- $ := first . -}}
{{- $values := get $.Values (last .) -}}
serviceAccountName: {{ include "memslope.fullname" $ }}-{{ last . }}
enableServiceLinks: false
nodeSelector:
  {{- toYaml (merge (dict) ($values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux")) | nindent 2 }}
{{- with $.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key := list "priorityClassName" "runtimeClassName" "tolerations" "affinity" }}
{{- with get $values $key }}
{{ toYaml (dict $key .) }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "memslope.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "memslope.selector" . | nindent 8 }}
{{- end -}}

{{/* Ends a pod's last container. Takes Secrets' names by volume, and mounts each at /memslope/VOLUME. */}}
{{- define "memslope.secretVolumes" -}}
{{- with . }}    volumeMounts:
      {{- range $volume, $_ := . }}
      - name: {{ $volume }}
        mountPath: /memslope/{{ $volume }}
        readOnly: true
      {{- end }}
volumes:
  {{- range $volume, $secret := . }}
  - name: {{ $volume }}
    secret:
      secretName: {{ $secret }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* With the node agent on every GPU pod, sidecars need no way to the GPUs. */}}
{{- define "memslope.gpuRoute" -}}
{{- $byNode := and .Values.node.enabled .Values.node.gpuPods -}}
{{- get (dict "auto" (ternary "none" "auto" $byNode) "always" "auto" "claim" "claim" "none" "none") .Values.agent.gpuAccess -}}
{{- end -}}

{{/* Whether to make an object of the Prometheus operator's. Takes (list $ KIND). */}}
{{- define "memslope.wants" -}}
{{- $wanted := toString (get (first .).Values (untitle (last .))).enabled -}}
{{- $offered := (first .).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (last .)) -}}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") $offered) }}true{{ end -}}
{{- end -}}
