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

{{/* A value as a string. Helm reads numbers as floats, and would print a large one with an exponent. */}}
{{- define "memslope.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* A component's selector labels, and all its labels. Both take (list $ COMPONENT). */}}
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

{{/* The pod metadata and pod settings that all components share. Both take (list $ COMPONENT). */}}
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

{{/* Spreads a component's replicas over nodes. Takes (list $ COMPONENT). */}}
{{- define "memslope.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "memslope.selector" . | nindent 8 }}
{{- end -}}

{{/* Mounts Secrets at /memslope/VOLUME. Include it at the end of a pod's last container. Takes (dict VOLUME SECRET ...). */}}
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

{{/* The log settings as environment variables: an older image ignores them, but would refuse unknown flags. */}}
{{- define "memslope.logVariables" -}}
{{- /* `helm upgrade --reuse-values` from release 0.1.0 leaves both values unset. */ -}}
MEMSLOPE_LOG_LEVEL: {{ .Values.logLevel | default "info" }}
MEMSLOPE_LOG_FORMAT: {{ .Values.logFormat | default "text" }}
{{- end -}}

{{/* The same, as entries of a container's `env`. */}}
{{- define "memslope.logEnv" -}}
{{- $entries := list -}}
{{- range $name, $value := include "memslope.logVariables" . | fromYaml }}
{{- $entries = append $entries (dict "name" $name "value" $value) }}
{{- end }}
{{- toYaml $entries -}}
{{- end -}}

{{/* The injector's --gpu-route. Sidecars need no GPU access while the node agent watches every GPU pod. */}}
{{- define "memslope.gpuRoute" -}}
{{- $byNode := and .Values.node.enabled .Values.node.gpuPods -}}
{{- get (dict "auto" (ternary "none" "auto" $byNode) "always" "auto" "claim" "claim" "none" "none") .Values.agent.gpuAccess -}}
{{- end -}}

{{/* Whether to create a PodMonitor or PrometheusRule. Takes (list $ KIND). */}}
{{- define "memslope.wants" -}}
{{- $wanted := toString (get (first .).Values (untitle (last .))).enabled -}}
{{- $offered := (first .).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (last .)) -}}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") $offered) }}true{{ end -}}
{{- end -}}
