{{/* Helm reads every number as a float, and would print a million as 1e+06. */}}
{{- define "cluster-autoscaler.scalar" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{/* A value that may be given as YAML text or as a map, as text. */}}
{{- define "cluster-autoscaler.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toYaml . }}{{ end }}
{{- end }}

{{/* The provider's configuration file that the chart mounts, as JSON: volume and file. Empty if there is none. */}}
{{- define "cluster-autoscaler.cloudConfig" -}}
{{- if .Values.cloudConfigPath }}
{}
{{- else if eq .Values.cloudProvider "verdacloud" }}
{{- $secret := .Values.verdacloud.configSecret }}
{{- if not $secret }}{{ fail "verdacloud needs verdacloud.configSecret or cloudConfigPath" }}{{ end }}
{{- $items := list (dict "key" .Values.verdacloud.configKey "path" "config.json") }}
{{- dict "file" "config.json" "volume" (dict "secret" (dict "secretName" $secret "items" $items)) | toJson }}
{{- else if eq .Values.cloudProvider "externalgrpc" }}
{{- $name := print (include "cluster-autoscaler.fullname" .) "-provider" }}
{{- dict "file" "config.yaml" "volume" (dict "configMap" (dict "name" $name)) | toJson }}
{{- else }}
{}
{{- end }}
{{- end }}

{{/* The binary's arguments, as a JSON list. */}}
{{- define "cluster-autoscaler.arguments" -}}
{{- $provider := include "cluster-autoscaler.provider" . }}
{{- $namespace := .Release.Namespace }}
{{- if and (eq $provider "clusterapi") (eq .Values.clusterAPIMode "kubeconfig-incluster") }}
  {{- $namespace = .Values.clusterAPIConfigMapsNamespace | default "kube-system" }}
{{- end }}
{{- $args := list (print "--cloud-provider=" $provider) (print "--namespace=" $namespace) }}
{{- if .Values.dryRun }}{{ $args = append $args "--dry-run" }}{{ end }}
{{- /* Upstream's chart ignores the path on gce, so values may name a file that nothing mounts. */}}
{{- with and (ne $provider "gce") .Values.cloudConfigPath }}{{ $args = append $args (print "--cloud-config=" .) }}{{ end }}
{{- with (include "cluster-autoscaler.cloudConfig" . | fromJson).file }}
  {{- $args = append $args (print "--cloud-config=/etc/cluster-autoscaler/provider/" .) }}
{{- end }}
{{- with .Values.autoDiscovery.clusterName }}{{ $args = append $args (print "--cluster-name=" (tpl . $)) }}{{ end }}
{{- if eq $provider "clusterapi" }}
  {{- $args = concat $args (include "cluster-autoscaler.clusterAPIArguments" . | fromJsonArray) }}
{{- else if and (eq $provider "aws") .Values.autoDiscovery.clusterName }}
  {{- if not .Values.autoDiscovery.tags }}{{ fail "autoDiscovery.tags must not be empty" }}{{ end }}
  {{- $args = append $args (print "--node-group-auto-discovery=asg:tag=" (tpl (join "," .Values.autoDiscovery.tags) .)) }}
{{- else if and (eq $provider "azure") .Values.autoDiscovery.clusterName }}
  {{- $args = append $args (print "--node-group-auto-discovery=label:cluster-autoscaler-enabled=true,cluster-autoscaler-name=" (tpl .Values.autoDiscovery.clusterName .)) }}
{{- end }}
{{- range .Values.autoscalingGroupsnamePrefix }}
  {{- if ne $provider "gce" }}{{ fail "autoscalingGroupsnamePrefix is only for gce" }}{{ end }}
  {{- $args = append $args (printf "--node-group-auto-discovery=mig:namePrefix=%s,min=%d,max=%d" (tpl .name $) (int .minSize) (int .maxSize)) }}
{{- end }}
{{- range .Values.autoscalingGroups }}
  {{- if eq $provider "hetzner" }}
    {{- if or (not .instanceType) (not .region) .hostnamePrefix }}
      {{- fail (printf "autoscalingGroups: on hetzner, %s needs instanceType and region, and takes no hostnamePrefix" .name) }}
    {{- end }}
  {{- else if .region }}
    {{- fail (printf "autoscalingGroups: %s has region, which only hetzner takes" .name) }}
  {{- else if not (has $provider (list "aws" "azure" "gce" "oci" "verdacloud")) }}
    {{- fail (printf "autoscalingGroups has no effect on %s, which sets its groups' bounds itself" $provider) }}
  {{- else if and (ne $provider "verdacloud") (or .instanceType .hostnamePrefix) }}
    {{- fail (printf "autoscalingGroups: %s has instanceType or hostnamePrefix, which only verdacloud takes" .name) }}
  {{- end }}
  {{- if gt (int .minSize) (int .maxSize) }}{{ fail (printf "autoscalingGroups: minSize of %s is above its maxSize" .name) }}{{ end }}
  {{- $args = append $args (printf "--nodes=%d:%d:%s" (int .minSize) (int .maxSize) (list .instanceType .region .name .hostnamePrefix | compact | join ":")) }}
{{- end }}
{{- range $key, $value := .Values.extraArgs }}
  {{- $arg := print "--" (splitList "_" $key | first) }}
  {{- if not (kindIs "invalid" $value) }}{{ $arg = print $arg "=" (include "cluster-autoscaler.scalar" $value) }}{{ end }}
  {{- $args = append $args $arg }}
{{- end }}
{{- concat $args (.Values.customArgs | default list) | toJson }}
{{- end }}

{{/*
What the arguments mean for the other objects, as JSON. They are read as the binary reads them, and the defaults
are the binary's. The name of an object that is not in use is empty.
*/}}
{{- define "cluster-autoscaler.settings" -}}
{{- $flags := dict
  "address" ":8085"
  "dry-run" "false"
  "enable-provisioning-requests" "false"
  "capacity-buffer-controller-enabled" "false"
  "capacity-buffer-pod-injection-enabled" "false"
  "capacity-quotas-enabled" "false"
  "leader-elect-resource-name" "cluster-autoscaler"
  "status-config-map-name" "cluster-autoscaler-status"
  "template-config-map-name" "cluster-autoscaler-templates"
  "template-override-config-map-name" "cluster-autoscaler-template-overrides" }}
{{- $open := "" }}
{{- $discovery := list }}
{{- range include "cluster-autoscaler.arguments" . | fromJsonArray }}
  {{- if hasPrefix "--" . }}
    {{- $parts := trimPrefix "--" . | splitn "=" 2 }}
    {{- $name := replace "_" "-" $parts._0 }}
    {{- $_ := set $flags $name (contains "=" . | ternary $parts._1 "true") }}
    {{- $open = contains "=" . | ternary "" $name }}
    {{- if and (eq $name "node-group-auto-discovery") (not $open) }}{{ $discovery = append $discovery $parts._1 }}{{ end }}
  {{- else if $open }}
    {{- $_ := set $flags $open . }}
    {{- if eq $open "node-group-auto-discovery" }}{{ $discovery = append $discovery . }}{{ end }}
    {{- $open = "" }}
  {{- end }}
{{- end }}
{{- $provider := include "cluster-autoscaler.provider" . }}
{{- if ne (get $flags "cloud-provider") $provider }}
  {{- fail "choose the provider with cloudProvider, not with an argument: its permissions and Secrets depend on it" }}
{{- end }}
{{- $nodes := get $flags "nodes" }}
{{- if not (or $discovery $nodes .Values.cloudProvider) }}
  {{- fail "aws, the default provider, needs autoDiscovery.clusterName or autoscalingGroups. On CoreWeave, set cloudProvider: coreweave" }}
{{- else if and (has $provider (list "aws" "azure")) (not $discovery) (not $nodes) }}
  {{- fail (print $provider " needs autoDiscovery.clusterName or autoscalingGroups") }}
{{- else if and (eq $provider "oci") (eq (empty $discovery) (empty $nodes)) }}
  {{- fail "oci needs either autoscalingGroups or node-group-auto-discovery in extraArgs, and not both" }}
{{- else if and (eq $provider "gce") (not $discovery) (not $nodes) }}
  {{- fail "gce needs autoscalingGroupsnamePrefix or autoscalingGroups" }}
{{- else if and (has $provider (list "hetzner" "verdacloud")) (not $nodes) }}
  {{- fail (print $provider " needs autoscalingGroups") }}
{{- end }}
{{- $on := dict }}
{{- range list "dry-run" "leader-elect" "write-status-configmap" "scale-down-enabled" "enable-dynamic-resource-allocation"
  "enable-provisioning-requests" "capacity-buffer-controller-enabled" "capacity-buffer-pod-injection-enabled"
  "capacity-buffer-pod-dry-run-enabled" "capacity-quotas-enabled" }}
  {{- $_ := set $on . (not (has (get $flags . | lower) (list "false" "f" "0"))) }}
{{- end }}
{{- if and .Values.dryRun (not (get $on "dry-run")) }}{{ fail "dryRun is true, but an argument turns --dry-run off" }}{{ end }}
{{- $port := splitList ":" $flags.address | last | atoi }}
{{- if not $port }}{{ fail (printf "--address=%s must end in a port number, for the probes" $flags.address) }}{{ end }}
{{- dict
  "namespace" $flags.namespace
  "port" $port
  "discovery" $discovery
  "dryRun" (get $on "dry-run")
  "scaleDown" (get $on "scale-down-enabled")
  "dra" (get $on "enable-dynamic-resource-allocation")
  "requests" (get $on "enable-provisioning-requests")
  "buffers" (or (get $on "capacity-buffer-controller-enabled") (get $on "capacity-buffer-pod-injection-enabled"))
  "bufferController" (get $on "capacity-buffer-controller-enabled")
  "bufferAdmission" (get $on "capacity-buffer-pod-dry-run-enabled")
  "quotas" (get $on "capacity-quotas-enabled")
  "schedulerConfig" (get $flags "scheduler-config-file")
  "lease" (and (get $on "leader-elect") (not (get $on "dry-run")) | ternary (get $flags "leader-elect-resource-name") "")
  "status" (get $on "write-status-configmap" | ternary (get $flags "status-config-map-name") "")
  "templates" (get $flags "template-config-map-name")
  "overrides" (get $flags "template-override-config-map-name")
  "priorities" (get $flags "expander" | splitList "," | has "priority" | ternary "cluster-autoscaler-priority-expander" "")
  | toJson }}
{{- end }}
