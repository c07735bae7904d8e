{{- define "cluster-autoscaler.provider" -}}
{{ .Values.cloudProvider | default "aws" }}
{{- end }}

{{/*
What the release is called and selected by, as JSON. This chart and upstream's derive different names from the same values.
An upgrade must keep those that it finds: a selector cannot change, and a cloud's role trusts the service account by name.
*/}}
{{- define "cluster-autoscaler.naming" -}}
{{- /* Kept in the root, since every object asks and each look-up is a call to the API server. */}}
{{- if not .naming }}
  {{- $name := .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
  {{- $own := dict "upstream" false "name" $name
    "fullname" (contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name)) }}
  {{- $name = .Values.nameOverride | default (print (include "cluster-autoscaler.provider" .) "-" .Chart.Name) }}
  {{- $upstream := dict "upstream" true "name" ($name | trunc 63 | trimSuffix "-")
    "fullname" (eq $name .Release.Name | ternary $name (print .Release.Name "-" $name)) }}
  {{- range list $own $upstream }}
    {{- $_ := set . "fullname" ($.Values.fullnameOverride | default .fullname | trunc 63 | trimSuffix "-") }}
    {{- $_ := set . "live" (lookup "apps/v1" "Deployment" $.Release.Namespace .fullname) }}
  {{- end }}

  {{- /* With nothing to find, values that leave out the provider, or copy all of upstream's, were written for its chart. */}}
  {{- $asUpstream := or (not .Values.cloudProvider) (hasKey .Values "kubeTargetVersionOverride") }}
  {{- with $upstream.live | default $own.live }}
    {{- $asUpstream = or (regexMatch `-9\.\d+\.\d+` (dig "metadata" "labels" "helm.sh/chart" "" .))
      (hasKey (.metadata.annotations | default dict) "cluster-autoscaler.kubernetes.io/upstream-names") }}
    {{- $command := (first .spec.template.spec.containers).command | default list }}
    {{- if and (not $.Values.cloudProvider) (has "--cloud-provider=coreweave" $command) }}
      {{- fail "this release runs on CoreWeave, and the default provider is aws: set cloudProvider: coreweave" }}
    {{- end }}
  {{- end }}
  {{- if kindIs "bool" .Values.upstreamNames }}{{ $asUpstream = .Values.upstreamNames }}{{ end }}
  {{- $naming := $asUpstream | ternary $upstream $own }}
  {{- $_ := set $naming "selector" (include "cluster-autoscaler.deploymentSelector" (list . $naming) | fromJson) }}
  {{- $_ := set . "naming" (omit $naming "live") }}
{{- end }}
{{- toJson .naming }}
{{- end }}

{{/* The Deployment's selector, as JSON. Takes the root and the names. */}}
{{- define "cluster-autoscaler.deploymentSelector" -}}
{{- $root := first . }}
{{- $naming := last . }}
{{- $podLabels := $root.Values.podLabels | default dict }}
{{- $standard := dict "app.kubernetes.io/name" $naming.name "app.kubernetes.io/instance" $root.Release.Name }}
{{- $given := $root.Values.deployment.selector }}
{{- $selector := $given | default ($naming.upstream | ternary (merge (dict) $podLabels $standard) $standard) }}
{{- with dig "spec" "selector" "matchLabels" nil $naming.live }}
  {{- $selector = . }}
  {{- $problem := printf "cannot change the Deployment's selector, which is %s. Keep it, or delete the Deployment first" (toJson .) }}
  {{- if and $given (not (deepEqual $given .)) }}{{ fail (print "deployment.selector " $problem) }}{{ end }}
  {{- range $key, $value := . }}
    {{- if and (not (hasKey $standard $key)) (hasKey $podLabels $key) (ne (get $podLabels $key) $value) }}
      {{- fail (print "podLabels " $problem) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $selector }}
{{- end }}

{{/* The next five keep the names that they have in upstream's chart, since extraObjects may include them. */}}
{{- define "cluster-autoscaler.name" -}}
{{ (include "cluster-autoscaler.naming" . | fromJson).name }}
{{- end }}

{{- define "cluster-autoscaler.fullname" -}}
{{ (include "cluster-autoscaler.naming" . | fromJson).fullname }}
{{- end }}

{{- define "cluster-autoscaler.serviceAccountName" -}}
{{- $account := .Values.rbac.serviceAccount }}
{{- if not (or $account.create $account.name) }}
{{- fail "rbac.serviceAccount.name is required when rbac.serviceAccount.create is false" }}
{{- end }}
{{- $account.name | default (include "cluster-autoscaler.fullname" .) }}
{{- end }}

{{- define "cluster-autoscaler.instance-name" -}}
{{- $naming := include "cluster-autoscaler.naming" . | fromJson -}}
app.kubernetes.io/name: {{ get $naming.selector "app.kubernetes.io/name" | default $naming.name | quote }}
app.kubernetes.io/instance: {{ get $naming.selector "app.kubernetes.io/instance" | default .Release.Name | quote }}
{{- end }}

{{/* An object's labels. Takes the root, or root and labels. Nothing can replace the instance and the name. */}}
{{- define "cluster-autoscaler.labels" -}}
{{- $root := .root | default . }}
{{- $fixed := include "cluster-autoscaler.instance-name" $root | fromYaml }}
{{- $helm := dict "app.kubernetes.io/managed-by" $root.Release.Service "helm.sh/chart" (print $root.Chart.Name "-" $root.Chart.Version | replace "+" "_") }}
{{- merge $fixed (.labels | default dict) ($root.Values.additionalLabels | default dict) $helm | toYaml }}
{{- end }}

{{- define "cluster-autoscaler.containerName" -}}
{{- $naming := include "cluster-autoscaler.naming" . | fromJson }}
{{- $naming.upstream | ternary $naming.name "cluster-autoscaler" }}
{{- end }}

{{/* Annotations whose keys and values are Helm templates, as JSON. Takes the root and the annotations. */}}
{{- define "cluster-autoscaler.expandedAnnotations" -}}
{{- $expanded := dict }}
{{- range $key, $value := last . }}{{ $_ := set $expanded (tpl $key (first $)) (tpl $value (first $)) }}{{ end }}
{{- toJson $expanded }}
{{- end }}

{{/* An object's metadata. Takes root, and optionally name, namespace or clusterWide, labels and annotations. */}}
{{- define "cluster-autoscaler.metadata" -}}
metadata:
  name: {{ .name | default (include "cluster-autoscaler.fullname" .root) | quote }}
  {{- if not .clusterWide }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "cluster-autoscaler.labels" . | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
