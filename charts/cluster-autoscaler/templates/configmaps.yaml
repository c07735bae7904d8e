{{- $settings := include "cluster-autoscaler.settings" . | fromJson }}
{{- if and (include "cluster-autoscaler.kubeconfigs" . | fromJson).workload (or .Values.templateOverrides .Values.expanderPriorities) }}
{{- fail "templateOverrides and expanderPriorities are read from the workload cluster, so with this clusterAPIMode create their ConfigMaps there" }}
{{- end }}
{{- with .Values.templateOverrides }}
{{- if not $settings.overrides }}{{ fail "templateOverrides is not read while template-override-config-map-name is empty" }}{{ end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "cluster-autoscaler.metadata" (dict "root" $ "name" $settings.overrides "namespace" $settings.namespace) }}
data:
  {{- range $group, $entry := . }}
  {{- /* null takes away an entry of an earlier values file. */}}
  {{- if $entry }}
  {{- dict $group (include "cluster-autoscaler.text" $entry) | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end }}
{{- with .Values.expanderPriorities }}
{{- if not $settings.priorities }}{{ fail "expanderPriorities is not read unless extraArgs.expander includes priority" }}{{ end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "cluster-autoscaler.metadata" (dict "root" $ "name" $settings.priorities "namespace" $settings.namespace "annotations" $.Values.priorityConfigMapAnnotations) }}
data:
  {{- if kindIs "string" . }}
  {{- dict "priorities" . | toYaml | nindent 2 }}
  {{- else }}
  {{- /* toYaml would quote the priorities. */}}
  priorities: |
    {{- range $priority, $patterns := . }}
    {{ $priority }}: {{ toRawJson $patterns }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with dig "volume" "configMap" "name" "" (include "cluster-autoscaler.cloudConfig" . | fromJson) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "cluster-autoscaler.metadata" (dict "root" $ "name" .) }}
data:
  config.yaml: | {{- include "cluster-autoscaler.grpcConfig" $ | nindent 4 }}
{{- end }}
{{- if eq .Values.cloudProvider "kwok" }}
{{- $objects := dict .Values.kwokConfigMapName (pick .Values.kwok "config") }}
{{- $name := include "cluster-autoscaler.kwokTemplatesName" . }}
{{- if and $name .Values.kwok.templates }}
{{- /* One ConfigMap may hold both keys. */}}
{{- $objects = merge $objects (dict $name (pick .Values.kwok "templates")) }}
{{- end }}
{{- range $name, $data := $objects }}
---
apiVersion: v1
kind: ConfigMap
{{ include "cluster-autoscaler.metadata" (dict "root" $ "name" $name) }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
