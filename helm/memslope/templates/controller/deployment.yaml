{{- if (.Values.controller).enabled }}
{{- /* `helm upgrade --reuse-values` from a release without the controller brings none of its defaults. */}}
{{- $controller := .Values.controller }}
{{- $prometheus := $controller.prometheus | default dict }}
{{- $restart := $controller.restart | default dict }}
{{- $tls := .Values.metrics.tls }}
{{- if gt (len (compact (list $prometheus.tokenSecret $prometheus.serviceAccountToken $prometheus.basicAuthSecret))) 1 }}
{{- fail "controller.prometheus takes only one of tokenSecret, serviceAccountToken and basicAuthSecret" }}
{{- end }}
{{- $secrets := dict }}
{{- range $volume, $secret := dict "token" $prometheus.tokenSecret "login" $prometheus.basicAuthSecret "ca" $prometheus.caSecret "tls" (and $tls.enabled $tls.secretName) }}
{{- if $secret }}{{ $_ := set $secrets $volume $secret }}{{ end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "memslope.metadata" (list . "controller") | nindent 2 }}
spec:
  replicas: {{ ternary $controller.replicas 2 (hasKey $controller "replicas") }}
  selector:
    matchLabels:
      {{- include "memslope.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      {{- include "memslope.podMetadata" (list . "controller") | nindent 6 }}
    spec:
      {{- include "memslope.podSettings" (list . "controller") | nindent 6 }}
      securityContext:
        {{- toYaml (ternary $controller.podSecurityContext .Values.injector.podSecurityContext (hasKey $controller "podSecurityContext")) | nindent 8 }}
      {{- include "memslope.spread" (list . "controller") | nindent 6 }}
      containers:
        - name: controller
          image: {{ include "memslope.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --listen=:{{ .Values.agent.port }}
            - --name={{ include "memslope.controller" . }}
            - {{ required "controller.prometheusUrl is needed, such as http://prometheus-operated.monitoring:9090" $controller.prometheusUrl | printf "--prometheus-url=%s" | quote }}
            {{- if $prometheus.tokenSecret }}
            - --prometheus-token-file=/memslope/token/token
            {{- else if $prometheus.serviceAccountToken }}
            - --prometheus-token-file=/var/run/secrets/kubernetes.io/serviceaccount/token
            {{- else if $prometheus.basicAuthSecret }}
            - --prometheus-password-file=/memslope/login/password
            {{- end }}
            {{- if $prometheus.caSecret }}
            - --prometheus-ca-file=/memslope/ca/ca.crt
            {{- end }}
            {{- if $prometheus.tenant }}
            - {{ printf "--prometheus-tenant=%s" (include "memslope.text" $prometheus.tenant) | quote }}
            - --prometheus-tenant-header={{ $prometheus.tenantHeader | default "X-Scope-OrgID" }}
            {{- end }}
            {{- range $label, $value := $prometheus.labels }}
            - {{ printf "--prometheus-label=%s=%s" $label (include "memslope.text" $value) | quote }}
            {{- end }}
            {{- range $controller.namespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- if $restart.enabled }}
            - --restart
            {{- end }}
            {{- if $restart.dryRun }}
            - --dry-run
            {{- end }}
            {{- range $values := list (pick $controller "interval" "maxAge") (omit $restart "enabled" "dryRun") }}
            {{- range $name, $value := $values }}
            - --{{ kebabcase $name }}={{ include "memslope.text" $value }}
            {{- end }}
            {{- end }}
            {{- if $tls.enabled }}
            - --tls-cert=/memslope/tls/tls.crt
            - --tls-key=/memslope/tls/tls.key
            {{- end }}
          env:
            {{- include "memslope.logEnv" . | nindent 12 }}
            {{- with include "memslope.ownerLabels.variable" . }}
            - name: MEMSLOPE_OWNER_LABEL
              value: {{ . | quote }}
            {{- end }}
            {{- with $prometheus.basicAuthSecret }}
            - name: MEMSLOPE_PROMETHEUS_USERNAME
              valueFrom:
                secretKeyRef:
                  name: {{ . }}
                  key: username
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.agent.port }}
          # Neither probe depends on Prometheus: restarting the controller would not fix a Prometheus outage.
          {{- range $probe, $period := dict "readinessProbe" 3 "livenessProbe" 20 }}
          {{ $probe }}:
            httpGet:
              path: /healthz
              port: metrics
              scheme: {{ ternary "HTTPS" "HTTP" $tls.enabled }}
            periodSeconds: {{ $period }}
            timeoutSeconds: 3
            failureThreshold: 6
          {{- end }}
          resources:
            {{- toYaml ($controller.resources | default dict) | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with include "memslope.secretVolumes" $secrets }}{{ . | nindent 6 }}{{ end }}
{{- end }}
