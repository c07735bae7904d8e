{{- if .Values.rbac.create }}
{{- $settings := include "cluster-autoscaler.settings" . | fromJson }}
{{- $clusterWide := dict "root" . "clusterWide" true "annotations" .Values.rbac.annotations }}
{{- $namespaced := dict "root" . "namespace" $settings.namespace "annotations" .Values.rbac.annotations }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "cluster-autoscaler.metadata" $clusterWide }}
rules:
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
  {{- with .Values.rbac.additionalRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "cluster-autoscaler.metadata" $namespaced }}
rules:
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
{{- range $kind, $metadata := dict "ClusterRole" $clusterWide "Role" $namespaced }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "cluster-autoscaler.metadata" $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "cluster-autoscaler.fullname" $ | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "cluster-autoscaler.serviceAccount" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
