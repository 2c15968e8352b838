{{- if .Values.injector.enabled }}
{{- $injector := .Values.injector }}
{{- $agent := .Values.agent }}
{{- $tls := .Values.metrics.tls }}
{{- $name := include "memslope.injector" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "memslope.metadata" (list . "injector") | nindent 2 }}
spec:
  replicas: {{ $injector.replicas }}
  selector:
    matchLabels:
      {{- include "memslope.selector" (list . "injector") | nindent 6 }}
  # The Service routes to a pod only a moment after it is ready, and the rollout should not finish before that.
  minReadySeconds: 3
  # Old pods stay until the new ones are ready, and the sidecar's settings are the injector's arguments. So an image that
  # cannot be pulled, or an invalid setting, never reaches a job.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      {{- include "memslope.podMetadata" (list . "injector") | nindent 6 }}
    spec:
      {{- include "memslope.podSettings" (list . "injector") | nindent 6 }}
      securityContext:
        {{- toYaml $injector.podSecurityContext | nindent 8 }}
      {{- include "memslope.spread" (list . "injector") | nindent 6 }}
      containers:
        - name: injector
          image: {{ include "memslope.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - injector
            - --listen=:{{ $injector.port }}
            - --status-listen=:{{ $agent.port }}
            - --own-pod={{ .Release.Namespace }}/$(POD_NAME)
            {{- if $injector.certManager.enabled }}
            - --tls-cert=/memslope/webhook-tls/tls.crt
            - --tls-key=/memslope/webhook-tls/tls.key
            {{- else }}
            - --manage-certificate={{ $name }}
            {{- end }}
            {{- if $injector.countMissedPods }}
            - {{ printf "--count-missed-in=%s" (include "memslope.servedNamespaces.text" .) | quote }}
            {{- end }}
            - {{ printf "--image=%s" (include "memslope.image" .) | quote }}
            - --pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.imagePullSecrets }}
            - --pull-secret={{ .name }}
            {{- end }}
            - --interval={{ include "memslope.text" $agent.interval }}
            - --sustain={{ include "memslope.text" $agent.sustain }}
            - --sidecar-port={{ $agent.port }}
            - --gpu-route={{ include "memslope.gpuRoute" . }}
            {{- range $kind := list "cpu" "memory" }}
            - --{{ $kind }}-request={{ include "memslope.text" (get $agent.resources.requests $kind) }}
            {{- with get $agent.resources.limits $kind }}
            - --{{ $kind }}-limit={{ include "memslope.text" . }}
            {{- end }}
            {{- end }}
            {{- if $agent.runAsNonRoot }}
            - --non-root
            {{- end }}
            {{- with $agent.runtimeClassName }}
            - --runtime-class={{ . }}
            {{- end }}
            {{- /* Default log settings stay out of users' pods, and agent.env overrides the others. */}}
            {{- range $variable, $value := include "memslope.logVariables" . | fromYaml }}
            {{- if not (or (has $value (list "info" "text")) (hasKey ($agent.env | default dict) $variable)) }}
            - --env={{ $variable }}={{ $value }}
            {{- end }}
            {{- end }}
            {{- range $variable, $value := $agent.env }}
            - {{ printf "--env=%s=%s" $variable (include "memslope.text" $value) | quote }}
            {{- end }}
            {{- if $tls.enabled }}
            - --tls-secret={{ $tls.secretName }}
            - --status-tls-cert=/memslope/tls/tls.crt
            - --status-tls-key=/memslope/tls/tls.key
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- with include "memslope.ownerLabels.variable" . }}
            - name: MEMSLOPE_OWNER_LABEL
              value: {{ . | quote }}
            {{- end }}
            {{- include "memslope.logEnv" . | nindent 12 }}
          ports:
            - name: webhook
              containerPort: {{ $injector.port }}
            - name: metrics
              containerPort: {{ $agent.port }}
          # The handshake fails until the API server trusts the certificate.
          readinessProbe:
            httpGet:
              path: /healthz
              port: webhook
              scheme: HTTPS
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
              scheme: {{ ternary "HTTPS" "HTTP" $tls.enabled }}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml $injector.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $secrets := dict }}
          {{- if $injector.certManager.enabled }}{{ $_ := set $secrets "webhook-tls" (printf "%s-tls" $name) }}{{ end }}
          {{- if $tls.enabled }}{{ $_ := set $secrets "tls" $tls.secretName }}{{ end }}
          {{- with include "memslope.secretVolumes" $secrets }}{{ . | nindent 6 }}{{ end }}
{{- end }}
