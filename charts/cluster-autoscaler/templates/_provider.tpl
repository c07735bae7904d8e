{{/* The file that externalgrpc reads. */}}
{{- define "cluster-autoscaler.grpcConfig" -}}
{{- $grpc := .Values.externalgrpc }}
{{- if not $grpc.address }}{{ fail "externalgrpc needs externalgrpc.address or cloudConfigPath" }}{{ end -}}
address: {{ quote $grpc.address }}
grpc_timeout: {{ quote $grpc.timeout }}
max_concurrent_calls: {{ int (default 1 $grpc.maxConcurrentCalls) }}
{{- if $grpc.tlsSecret }}
cert: /etc/cluster-autoscaler/tls/tls.crt
key: /etc/cluster-autoscaler/tls/tls.key
cacert: /etc/cluster-autoscaler/tls/ca.crt
{{- end }}
{{- end }}

{{/* The name of the ConfigMap with kwok's templates. It is empty if they are the cluster's own nodes. */}}
{{- define "cluster-autoscaler.kwokTemplatesName" -}}
{{- /* The provider reads field names in any case, and a ConfigMap's name has no capitals. */}}
{{- $config := .Values.kwok.config | lower | fromYaml }}
{{- with $config.Error }}{{ fail (print "kwok.config: " .) }}{{ end }}
{{- if ne (toString $config.readnodesfrom) "cluster" }}
  {{- ($config.configmap).name | required "kwok.config needs configmap.name, or readNodesFrom: cluster" }}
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
{{- $naming := include "cluster-autoscaler.naming" . | fromJson }}
{{- range $name, $secret := .Values.extraVolumeSecrets }}
  {{- $secretName := $secret.name | default ($naming.upstream | ternary $naming.fullname $name) }}
  {{- $volumes = append $volumes (dict "name" $name "secret" (set (pick $secret "items") "secretName" $secretName)) }}
  {{- $mounts = append $mounts (dict "name" $name "mountPath" $secret.mountPath "readOnly" true) }}
{{- end }}
{{- if and (eq .Values.cloudProvider "clusterapi") .Values.clusterAPIKubeconfigSecret }}
  {{- $volumes = append $volumes (dict "name" "kubeconfig" "secret" (dict "secretName" .Values.clusterAPIKubeconfigSecret)) }}
  {{- $mounts = append $mounts (dict "name" "kubeconfig" "mountPath" (dir .Values.clusterAPIWorkloadKubeconfigPath) "readOnly" true) }}
{{- end }}
{{- range $cluster, $file := include "cluster-autoscaler.kubeconfigs" . | fromJson }}
  {{- $found := empty $file }}
  {{- range $mounts }}{{ $found = or $found (hasPrefix (print (clean .mountPath) "/") (print $file "/")) }}{{ end }}
  {{- if not $found }}
    {{- fail (printf "nothing is mounted at %s, the %s cluster's kubeconfig: set clusterAPIKubeconfigSecret or extraVolumeSecrets" $file $cluster) }}
  {{- end }}
{{- end }}
{{- dict "volumes" $volumes "mounts" $mounts | toJson }}
{{- end }}

{{/* The container's variables, as a JSON list. */}}
{{- define "cluster-autoscaler.environment" -}}
{{- $env := list }}
{{- $provided := list }}
{{- $own := concat (keys (.Values.extraEnv | default dict)) (keys (.Values.extraEnvConfigMaps | default dict)) (keys (.Values.extraEnvSecrets | default dict)) }}
{{- if eq .Values.cloudProvider "verdacloud" }}
  {{- $secret := .Values.verdacloud.credentialsSecret }}
  {{- if not $secret }}{{ fail "verdacloud needs verdacloud.credentialsSecret" }}{{ end }}
  {{- range list "VERDA_CLIENT_ID" "VERDA_CLIENT_SECRET" "MASTER_IP" "MASTER_PORT" "JOIN_TOKEN" "JOIN_HASH_FULL" }}
    {{- $source := dict "name" $secret "key" . "optional" (not (hasPrefix "VERDA_" .)) }}
    {{- $provided = append $provided (dict "name" . "valueFrom" (dict "secretKeyRef" $source)) }}
  {{- end }}
{{- else if eq (include "cluster-autoscaler.provider" .) "aws" }}
  {{- if or .Values.awsAccessKeyID .Values.awsSecretAccessKey }}
    {{- fail "the chart takes no secret as a value: put awsAccessKeyID and awsSecretAccessKey in a Secret, as AwsAccessKeyId and AwsSecretAccessKey, and name it in secretKeyRefNameOverride" }}
  {{- end }}
  {{- with .Values.awsRegion }}{{ $provided = append $provided (dict "name" "AWS_REGION" "value" (tpl . $)) }}{{ end }}
  {{- with $secret := .Values.secretKeyRefNameOverride }}
    {{- range $name, $key := dict "AWS_ACCESS_KEY_ID" "AwsAccessKeyId" "AWS_SECRET_ACCESS_KEY" "AwsSecretAccessKey" }}
      {{- $provided = append $provided (dict "name" $name "valueFrom" (dict "secretKeyRef" (dict "name" $secret "key" $key))) }}
    {{- end }}
  {{- end }}
{{- else if eq .Values.cloudProvider "azure" }}
  {{- $provided = include "cluster-autoscaler.azureEnvironment" . | fromJsonArray }}
{{- else if eq .Values.cloudProvider "kwok" }}
  {{- $provided = list (dict "name" "KWOK_PROVIDER_CONFIGMAP" "value" .Values.kwokConfigMapName) (dict "name" "POD_NAMESPACE" "value" .Release.Namespace) }}
{{- end }}
{{- /* Server-side apply refuses a variable that is listed twice. */}}
{{- range $provided }}
  {{- if not (has .name $own) }}{{ $env = append $env . }}{{ end }}
{{- end }}
{{- range $name, $value := .Values.extraEnv }}
  {{- $env = append $env (dict "name" $name "value" (include "cluster-autoscaler.scalar" $value)) }}
{{- end }}
{{- range $kind, $sources := dict "configMapKeyRef" .Values.extraEnvConfigMaps "secretKeyRef" .Values.extraEnvSecrets }}
  {{- range $name, $source := $sources }}
    {{- $object := $source.name | default (include "cluster-autoscaler.fullname" $) }}
    {{- $env = append $env (dict "name" $name "valueFrom" (dict $kind (dict "name" $object "key" ($source.key | default $name)))) }}
  {{- end }}
{{- end }}
{{- toJson $env }}
{{- end }}
