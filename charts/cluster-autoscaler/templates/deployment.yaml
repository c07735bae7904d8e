{{- $naming := include "cluster-autoscaler.naming" . | fromJson }}
{{- $settings := include "cluster-autoscaler.settings" . | fromJson }}
{{- $storage := include "cluster-autoscaler.storage" . | fromJson }}
{{- $image := .Values.image }}
{{- $annotations := .Values.podAnnotations | default dict | deepCopy }}
{{- /* The file is read only at start-up, so a change must replace the pod. */}}
{{- if dig "volume" "configMap" "" (include "cluster-autoscaler.cloudConfig" . | fromJson) }}
{{- $_ := set $annotations "checksum/provider" (include "cluster-autoscaler.grpcConfig" . | sha256sum) }}
{{- else if eq .Values.cloudProvider "kwok" }}
{{- $_ := set $annotations "checksum/provider" (toJson .Values.kwok | sha256sum) }}
{{- end }}
{{- if and (gt (int .Values.replicaCount) 1) (not $settings.lease) (not $settings.dryRun) }}
{{- fail "replicaCount above 1 needs leader election, or each replica would order nodes" }}
{{- end }}
{{- $deploymentAnnotations := .Values.deployment.annotations | default dict | deepCopy }}
{{- /* The next upgrade reads it. */}}
{{- if $naming.upstream }}{{ $_ := set $deploymentAnnotations "cluster-autoscaler.kubernetes.io/upstream-names" "true" }}{{ end }}
apiVersion: apps/v1
kind: Deployment
{{ include "cluster-autoscaler.metadata" (dict "root" . "annotations" $deploymentAnnotations) }}
spec:
  replicas: {{ .Values.replicaCount }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  {{- if .Values.updateStrategy }}
  strategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  {{- else if not $settings.lease }}
  {{- /* Without a lease, the old and the new pod must not overlap. */}}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- toYaml $naming.selector | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cluster-autoscaler.labels" (dict "root" . "labels" (merge (dict) $naming.selector (.Values.podLabels | default dict))) | nindent 8 }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "cluster-autoscaler.serviceAccountName" . | quote }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "hostNetwork" "dnsPolicy" "dnsConfig" "securityContext" "initContainers" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with $storage.volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: {{ include "cluster-autoscaler.containerName" . | quote }}
          {{- if $image.digest }}
          image: {{ print $image.repository "@" $image.digest | quote }}
          {{- else }}
          image: {{ print $image.repository ":" (include "cluster-autoscaler.scalar" ($image.tag | default .Chart.AppVersion)) | quote }}
          {{- end }}
          imagePullPolicy: {{ $image.pullPolicy }}
          command:
            - ./cluster-autoscaler
            {{- include "cluster-autoscaler.arguments" . | fromJsonArray | toYaml | nindent 12 }}
          {{- with include "cluster-autoscaler.environment" . | fromJsonArray }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- if or .Values.envFromConfigMap .Values.envFromSecret }}
          envFrom:
            {{- with .Values.envFromConfigMap }}
            - configMapRef: {name: {{ quote . }}}
            {{- end }}
            {{- with .Values.envFromSecret }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ int $settings.port }}
          {{- /* With --reuse-values from upstream's chart, none of this chart's own values is there. Its liveness probe must stay. */}}
          {{- $probes := hasKey .Values "dryRun" | ternary .Values (dict "livenessProbe" (dict "timeoutSeconds" 5)) }}
          {{- range $probe := list "livenessProbe" "readinessProbe" }}
          {{- with get $probes $probe }}
          {{ $probe }}:
            httpGet: {path: /health-check, port: http}
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.containerSecurityContext }}
          securityContext: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with $storage.mounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
