{{- if .Values.node.enabled }}
{{- $node := .Values.node }}
{{- $tls := .Values.metrics.tls }}
{{- if not (or $node.gpuPods $node.podSelector) }}
{{- fail "The node agent would watch no pod. Set node.podSelector, or leave node.gpuPods on." }}
{{- end }}
{{- /* `helm upgrade --reuse-values` from release 0.1.0 leaves statePath unset, which is not "". */}}
{{- $statePath := ternary $node.statePath "/var/lib/memslope" (hasKey $node "statePath") }}
{{- /*
A runtime's default AppArmor profile keeps the agent from reading privileged pods. Kubernetes 1.30 has a field for
the profile and 1.29 only an annotation, and it refuses a pod on which the two differ. Unconfined needs no AppArmor.
*/}}
{{- $metadata := include "memslope.podMetadata" (list . "node") | fromYaml }}
{{- $securityContext := deepCopy ($node.securityContext | default dict) }}
{{- $appArmor := "container.apparmor.security.beta.kubernetes.io/agent" }}
{{- if not (or $securityContext.appArmorProfile (hasKey $metadata.annotations $appArmor)) }}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $_ := set $securityContext "appArmorProfile" (dict "type" "Unconfined") }}
{{- else }}
{{- $_ := set $metadata.annotations $appArmor "unconfined" }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "memslope.metadata" (list . "node") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "memslope.selector" (list . "node") | nindent 6 }}
  updateStrategy:
    {{- with $node.updateStrategy }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    # The old agent runs until the new one has taken over its history, so an image pull leaves no gap.
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
    {{- end }}
  template:
    metadata:
      {{- toYaml $metadata | nindent 6 }}
    spec:
      {{- include "memslope.podSettings" (list . "node") | nindent 6 }}
      hostPID: true
      containers:
        - name: agent
          image: {{ include "memslope.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --node
            - --listen=:{{ .Values.agent.port }}
            - --state=/memslope/state
            - --gpu-pods={{ $node.gpuPods }}
            {{- with $node.podSelector }}
            - {{ printf "--pod-selector=%s" . | quote }}
            {{- end }}
            {{- if $tls.enabled }}
            - --tls-cert=/memslope/tls/tls.crt
            - --tls-key=/memslope/tls/tls.key
            {{- end }}
          env:
            - name: MEMSLOPE_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- $defaults := dict "NVIDIA_VISIBLE_DEVICES" "all" "NVIDIA_DRIVER_CAPABILITIES" "utility" "MEMSLOPE_INTERVAL" .Values.agent.interval "MEMSLOPE_SUSTAIN" .Values.agent.sustain }}
            {{- with include "memslope.ownerLabels.variable" . }}
            {{- $_ := set $defaults "MEMSLOPE_OWNER_LABEL" . }}
            {{- end }}
            {{- range $name, $value := mergeOverwrite $defaults (include "memslope.logVariables" . | fromYaml) .Values.agent.env $node.env }}
            - name: {{ $name | quote }}
              value: {{ include "memslope.text" $value | quote }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.agent.port }}
          {{- range $probe, $failures := dict "livenessProbe" 12 "readinessProbe" 3 }}
          {{ $probe }}:
            httpGet:
              path: /healthz
              port: metrics
              scheme: {{ ternary "HTTPS" "HTTP" $tls.enabled }}
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: {{ $failures }}
          {{- end }}
          resources:
            {{- toYaml $node.resources | nindent 12 }}
          securityContext:
            {{- toYaml $securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: state
              mountPath: /memslope/state
            {{- if $tls.enabled }}
            - name: metrics-tls
              mountPath: /memslope/tls
              readOnly: true
            {{- end }}
            {{- with $node.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: state
          {{- if $statePath }}
          hostPath:
            path: {{ printf "%s/%s/%s" (trimSuffix "/" $statePath) .Release.Namespace (include "memslope.fullname" .) | quote }}
            type: DirectoryOrCreate
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- if $tls.enabled }}
        - name: metrics-tls
          secret:
            secretName: {{ $tls.secretName }}
        {{- end }}
        {{- with $node.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
