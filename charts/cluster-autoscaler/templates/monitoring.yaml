{{/* Where an object of the Prometheus Operator's goes. Takes root, kind and namespace. Empty means the release's. */}}
{{- define "cluster-autoscaler.monitoringNamespace" -}}
{{- if kindIs "string" .namespace }}
  {{- .namespace }}
{{- else if not (lookup "monitoring.coreos.com/v1" .kind .root.Release.Namespace (include "cluster-autoscaler.fullname" .root)) }}
  {{- /* Without a cluster to ask, not even the default namespace is found. */}}
  {{- if or (lookup "v1" "Namespace" "" "monitoring") (not (lookup "v1" "Namespace" "" "default")) }}monitoring{{ end }}
{{- end }}
{{- end }}

{{- $monitor := .Values.serviceMonitor }}
{{- if $monitor.enabled }}
{{- if not .Values.service.create }}{{ fail "serviceMonitor needs service.create" }}{{ end }}
{{- $labels := $monitor.selector | default dict }}
{{- /* The default label gives way to one in additionalLabels, which upstream's chart does not put on this object. */}}
{{- if and (eq (get $labels "release") "prometheus-operator") (hasKey (.Values.additionalLabels | default dict) "release")
  (not (include "cluster-autoscaler.naming" . | fromJson).upstream) }}
  {{- $labels = omit $labels "release" }}
{{- end }}
{{- $namespace := include "cluster-autoscaler.monitoringNamespace" (dict "root" . "kind" "ServiceMonitor" "namespace" $monitor.namespace) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "cluster-autoscaler.metadata" (dict "root" . "namespace" $namespace "labels" $labels "annotations" $monitor.annotations) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels: {{- include "cluster-autoscaler.instance-name" . | nindent 6 }}
  endpoints:
    - port: {{ quote .Values.service.portName }}
      {{- range $field := list "interval" "path" "relabelings" "metricRelabelings" }}
      {{- with get $monitor $field }}
      {{- tpl (dict $field . | toYaml) $ | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
{{- $rule := .Values.prometheusRule }}
{{- if $rule.enabled }}
{{- $groups := ne (toString $rule.defaultRules) "false" | ternary (.Files.Get "files/alerts.yaml" | fromYaml).groups list }}
{{- with $rule.rules }}
  {{- $text := dict "name" "cluster-autoscaler-custom" "rules" . | toYaml }}
  {{- /* Prometheus's templates look like Helm's. Rules are Helm's if an action quotes braces, or names what only Helm has. */}}
  {{- if regexMatch `\{\{[^}]*(\{\{|\.(Values|Release|Chart)\b|include\s|"cluster-autoscaler\.)` $text }}{{ $text = tpl $text $ }}{{ end }}
  {{- $group := fromYaml $text }}
  {{- with $group.Error }}{{ fail (print "prometheusRule.rules: " .) }}{{ end }}
  {{- $groups = append $groups $group }}
{{- end }}
{{- if $rule.interval }}{{ range $groups }}{{ $_ := set . "interval" $rule.interval }}{{ end }}{{ end }}
{{- $namespace := include "cluster-autoscaler.monitoringNamespace" (dict "root" . "kind" "PrometheusRule" "namespace" $rule.namespace) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "cluster-autoscaler.metadata" (dict "root" . "namespace" $namespace "labels" $rule.additionalLabels) }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- $dashboard := .Values.grafanaDashboard | default dict }}
{{- if $dashboard.enabled }}
{{- $name := print (include "cluster-autoscaler.fullname" .) "-dashboard" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "cluster-autoscaler.metadata" (dict "root" . "name" $name "namespace" $dashboard.namespace "labels" $dashboard.labels "annotations" $dashboard.annotations) }}
data:
  cluster-autoscaler.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
