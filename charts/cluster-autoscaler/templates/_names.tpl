{{- define "cluster-autoscaler.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "cluster-autoscaler.fullname" -}}
{{- $name := include "cluster-autoscaler.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "cluster-autoscaler.serviceAccount" -}}
{{- $account := .Values.rbac.serviceAccount }}
{{- if not (or $account.create $account.name) }}
{{- fail "rbac.serviceAccount.name is required when rbac.serviceAccount.create is false" }}
{{- end }}
{{- $account.name | default (include "cluster-autoscaler.fullname" .) }}
{{- end }}

{{- define "cluster-autoscaler.selector" -}}
app.kubernetes.io/name: {{ include "cluster-autoscaler.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* An object's labels. Takes root and optional labels. Nothing can replace the selector's. */}}
{{- define "cluster-autoscaler.labels" -}}
{{- $selector := include "cluster-autoscaler.selector" .root | fromYaml }}
{{- $helm := dict "app.kubernetes.io/managed-by" .root.Release.Service "helm.sh/chart" (print .root.Chart.Name "-" .root.Chart.Version | replace "+" "_") }}
{{- merge $selector (.labels | default dict) (.root.Values.additionalLabels | default dict) $helm | toYaml }}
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
