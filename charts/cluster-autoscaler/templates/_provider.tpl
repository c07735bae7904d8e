{{/* The file that externalgrpc reads. */}}
{{- define "cluster-autoscaler.grpcConfig" -}}
{{- $grpc := .Values.externalgrpc }}
{{- if not $grpc.address }}{{ fail "externalgrpc needs externalgrpc.address or cloudConfigPath" }}{{ end -}}
address: {{ quote $grpc.address }}
grpc_timeout: {{ quote $grpc.timeout }}
{{- if $grpc.tlsSecret }}
cert: /etc/cluster-autoscaler/tls/tls.crt
key: /etc/cluster-autoscaler/tls/tls.key
cacert: /etc/cluster-autoscaler/tls/ca.crt
{{- end }}
{{- end }}

{{/* The pod's volumes and the container's mounts, as JSON. */}}
{{- define "cluster-autoscaler.storage" -}}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- with (include "cluster-autoscaler.cloudConfig" . | fromJson).volume }}
  {{- $volumes = append $volumes (set . "name" "provider") }}
  {{- $mounts = append $mounts (dict "name" "provider" "mountPath" "/etc/cluster-autoscaler/provider" "readOnly" true) }}
{{- end }}
{{- if and (eq .Values.cloudProvider "externalgrpc") .Values.externalgrpc.tlsSecret }}
  {{- $volumes = append $volumes (dict "name" "provider-tls" "secret" (dict "secretName" .Values.externalgrpc.tlsSecret)) }}
  {{- $mounts = append $mounts (dict "name" "provider-tls" "mountPath" "/etc/cluster-autoscaler/tls" "readOnly" true) }}
{{- end }}
{{- range $name, $secret := .Values.extraVolumeSecrets }}
  {{- $volumes = append $volumes (dict "name" $name "secret" (set (pick $secret "items") "secretName" ($secret.name | default $name))) }}
  {{- $mounts = append $mounts (dict "name" $name "mountPath" $secret.mountPath "readOnly" true) }}
{{- end }}
{{- dict "volumes" $volumes "mounts" $mounts | toJson }}
{{- end }}

{{/* The container's variables, as a JSON list. */}}
{{- define "cluster-autoscaler.environment" -}}
{{- $env := list }}
{{- $own := concat (keys (.Values.extraEnv | default dict)) (keys (.Values.extraEnvConfigMaps | default dict)) (keys (.Values.extraEnvSecrets | default dict)) }}
{{- if eq .Values.cloudProvider "verdacloud" }}
  {{- $secret := .Values.verdacloud.credentialsSecret }}
  {{- if not $secret }}{{ fail "verdacloud needs verdacloud.credentialsSecret" }}{{ end }}
  {{- range list "VERDA_CLIENT_ID" "VERDA_CLIENT_SECRET" "MASTER_IP" "MASTER_PORT" "JOIN_TOKEN" "JOIN_HASH_FULL" }}
    {{- /* Server-side apply refuses a variable that is listed twice. */}}
    {{- if not (has . $own) }}
      {{- $source := dict "name" $secret "key" . "optional" (not (hasPrefix "VERDA_" .)) }}
      {{- $env = append $env (dict "name" . "valueFrom" (dict "secretKeyRef" $source)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $name, $value := .Values.extraEnv }}
  {{- $env = append $env (dict "name" $name "value" (include "cluster-autoscaler.scalar" $value)) }}
{{- end }}
{{- range $kind, $sources := dict "configMapKeyRef" .Values.extraEnvConfigMaps "secretKeyRef" .Values.extraEnvSecrets }}
  {{- range $name, $source := $sources }}
    {{- $env = append $env (dict "name" $name "valueFrom" (dict $kind (dict "name" $source.name "key" ($source.key | default $name)))) }}
  {{- end }}
{{- end }}
{{- toJson $env }}
{{- end }}
