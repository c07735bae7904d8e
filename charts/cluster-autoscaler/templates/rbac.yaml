{{/* What the autoscaler needs throughout the cluster that it scales, as a YAML list. */}}
{{- define "cluster-autoscaler.clusterRules" -}}
{{- $settings := include "cluster-autoscaler.settings" . | fromJson }}
- apiGroups: [""]
  resources: [namespaces, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers]
  verbs: [list, watch]
{{- /* Even with scale-down off, the taints of an earlier run must be lifted. */}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, update]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [apps]
  resources: [daemonsets, replicasets, statefulsets]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io, scheduling.run.ai, scheduling.volcano.sh, scheduling.x-k8s.io]
  resources: [podgroups]
  verbs: [list, watch]
{{- if $settings.scaleDown }}
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
{{- end }}
{{- if $settings.dra }}
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
  verbs: [list, watch]
{{- end }}
{{- if or $settings.requests $settings.buffers }}
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [list, watch]
{{- if $settings.dra }}
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates]
  verbs: [list, watch]
{{- end }}
{{- end }}
{{- if $settings.requests }}
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [list, watch, delete]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests/status]
  verbs: [update]
{{- end }}
{{- if $settings.buffers }}
- apiGroups: [autoscaling.x-k8s.io]
  resources: [capacitybuffers]
  verbs: [list, watch]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [capacitybuffers/status]
  verbs: [update]
{{- end }}
{{- if $settings.bufferController }}
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [create, update]
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, watch]
- apiGroups: ["*"]
  resources: ["*/scale"]
  verbs: [get]
{{- /* RBAC cannot limit this to dry runs. */}}
{{- if $settings.bufferAdmission }}
- apiGroups: [""]
  resources: [pods]
  verbs: [create]
{{- end }}
{{- end }}
{{- if $settings.quotas }}
- apiGroups: [autoscaling.x-k8s.io]
  resources: [capacityquotas]
  verbs: [list, watch]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [capacityquotas/status]
  verbs: [patch]
{{- end }}
{{- /* A profile's default spread constraints select pods by their Services. */}}
{{- if $settings.schedulerConfig }}
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
{{- end }}
{{- if eq .Values.cloudProvider "coreweave" }}
- apiGroups: [compute.coreweave.com]
  resources: [nodepools]
  verbs: [get, list, patch]
{{- end }}
{{- if eq .Values.cloudProvider "kwok" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [create, delete]
{{- end }}
{{- end }}

{{/* What it needs in --namespace, as a YAML list. */}}
{{- define "cluster-autoscaler.namespaceRules" -}}
{{- $settings := include "cluster-autoscaler.settings" . | fromJson }}
{{- /* RBAC cannot limit create to a name. An empty list of names would mean every object. */}}
{{- with list $settings.status $settings.templates | compact | uniq }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: {{ toJson . }}
  verbs: [get, update]
{{- end }}
{{- with list $settings.overrides $settings.priorities | compact }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: {{ toJson . }}
  verbs: [list, watch]
{{- end }}
{{- with $settings.lease }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ quote . }}]
  verbs: [get, update]
{{- end }}
{{- end }}

{{/* A list of rules without the verbs that write, as JSON. */}}
{{- define "cluster-autoscaler.readOnly" -}}
{{- $kept := list }}
{{- range $rule := . }}
  {{- with without $rule.verbs "create" "update" "patch" "delete" }}{{ $kept = append $kept (set (omit $rule "verbs") "verbs" .) }}{{ end }}
{{- end }}
{{- toJson $kept }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "cluster-autoscaler.fullname" . }}
{{- $remote := include "cluster-autoscaler.kubeconfigs" . | fromJson }}
{{- $scoped := ne (toString .Values.rbac.clusterScoped) "false" }}
{{- $additional := .Values.rbac.additionalRules | default list }}
{{- $clusterRules := list }}
{{- $roles := list }}
{{- if not $remote.workload }}
  {{- $clusterRules = include "cluster-autoscaler.clusterRules" . | fromYamlArray }}
  {{- $namespace := (include "cluster-autoscaler.settings" . | fromJson).namespace }}
  {{- $roles = list (dict "name" $name "namespace" $namespace "rules" (include "cluster-autoscaler.namespaceRules" . | fromYamlArray)) }}
{{- end }}
{{- if eq .Values.cloudProvider "kwok" }}
  {{- $names := list .Values.kwokConfigMapName (include "cluster-autoscaler.kwokTemplatesName" .) | compact | uniq }}
  {{- $rule := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" $names "verbs" (list "get") }}
  {{- $roles = append $roles (dict "name" (print $name "-provider") "rules" (list $rule)) }}
{{- else if and (eq .Values.cloudProvider "clusterapi") (not $remote.management) }}
  {{- $rules := include "cluster-autoscaler.clusterAPIRules" . | fromYamlArray }}
  {{- range include "cluster-autoscaler.discoveryNamespaces" . | fromJsonArray }}
    {{- $roles = append $roles (dict "name" (print $name "-provider") "namespace" . "rules" ($scoped | ternary $rules (concat $rules $additional))) }}
  {{- else }}
    {{- $clusterRules = concat $clusterRules $rules }}
  {{- end }}
{{- end }}
{{- if $scoped }}
  {{- $roles = append $roles (dict "name" $name "clusterWide" true "rules" (concat $clusterRules $additional)) }}
{{- else if $clusterRules }}
  {{- fail "rbac.clusterScoped can be false only if clusterAPIMode reaches the workload cluster by a kubeconfig; kubeconfig-incluster also needs autoDiscovery.namespace" }}
{{- end }}
{{- $annotations := include "cluster-autoscaler.expandedAnnotations" (list . .Values.rbac.annotations) | fromJson }}
{{- range $roles }}
{{- if (include "cluster-autoscaler.settings" $ | fromJson).dryRun }}
  {{- $_ := set . "rules" (include "cluster-autoscaler.readOnly" .rules | fromJsonArray) }}
{{- end }}
{{- if .rules }}
{{- $kind := .clusterWide | empty | ternary "Role" "ClusterRole" }}
{{- $metadata := include "cluster-autoscaler.metadata" (dict "root" $ "name" .name "namespace" .namespace "clusterWide" .clusterWide "annotations" $annotations) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "cluster-autoscaler.serviceAccountName" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
