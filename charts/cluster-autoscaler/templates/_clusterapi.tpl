{{/* What clusterAPIMode means, as JSON: the kubeconfig of each cluster, which is empty for the one that the pod is in. */}}
{{- define "cluster-autoscaler.kubeconfigs" -}}
{{- $mode := eq .Values.cloudProvider "clusterapi" | ternary .Values.clusterAPIMode "incluster-incluster" }}
{{- $workload := hasPrefix "incluster-" $mode | ternary "" .Values.clusterAPIWorkloadKubeconfigPath }}
{{- $management := hasSuffix "-incluster" $mode | ternary "" .Values.clusterAPICloudConfigPath }}
{{- dict "workload" $workload "management" (eq $mode "single-kubeconfig" | ternary $workload $management) | toJson }}
{{- end }}

{{/* Cluster API's arguments, as a JSON list. */}}
{{- define "cluster-autoscaler.clusterAPIArguments" -}}
{{- if .Values.cloudConfigPath }}{{ fail "clusterapi takes clusterAPICloudConfigPath, not cloudConfigPath" }}{{ end }}
{{- $terms := list }}
{{- with .Values.autoDiscovery.clusterName }}{{ $terms = append $terms (print "clusterName=" (tpl . $)) }}{{ end }}
{{- with .Values.autoDiscovery.namespace }}{{ $terms = append $terms (print "namespace=" .) }}{{ end }}
{{- range .Values.autoDiscovery.labels }}
  {{- range $key, $value := . }}{{ $terms = append $terms (print $key "=" (include "cluster-autoscaler.scalar" $value)) }}{{ end }}
{{- end }}
{{- $args := list }}
{{- with $terms }}{{ $args = append $args (print "--node-group-auto-discovery=clusterapi:" (join "," .)) }}{{ end }}
{{- $files := include "cluster-autoscaler.kubeconfigs" . | fromJson }}
{{- with $files.workload }}{{ $args = append $args (print "--kubeconfig=" .) }}{{ end }}
{{- if ne $files.management $files.workload }}
  {{- $args = append $args (empty $files.management | ternary "--clusterapi-cloud-config-authoritative" (print "--cloud-config=" $files.management)) }}
{{- end }}
{{- toJson $args }}
{{- end }}

{{/* The namespaces that the discovery flags keep to, as a JSON list. It is empty if groups may be in any. */}}
{{- define "cluster-autoscaler.discoveryNamespaces" -}}
{{- $namespaces := list }}
{{- range (include "cluster-autoscaler.settings" . | fromJson).discovery }}
  {{- $namespaces = append $namespaces (regexFind "[:,]namespace=[^,]*" . | splitList "=" | last) }}
{{- end }}
{{- has "" $namespaces | ternary (list) (uniq $namespaces) | toJson }}
{{- end }}

{{/* What the provider needs in the management cluster, as a YAML list. */}}
{{- define "cluster-autoscaler.clusterAPIRules" -}}
{{- $group := dig "CAPI_GROUP" "" (.Values.extraEnv | default dict) | default "cluster.x-k8s.io" | quote -}}
- apiGroups: [{{ $group }}]
  resources: [machinedeployments, machinesets]
  verbs: [list, watch]
- apiGroups: [{{ $group }}]
  resources: [machinepools]
  verbs: [get, list, watch]
- apiGroups: [{{ $group }}]
  resources: [machines]
  verbs: [get, list, watch, update]
- apiGroups: [{{ $group }}]
  resources: [machinedeployments/scale, machinepools/scale, machinesets/scale]
  verbs: [get, patch]
{{- end }}
