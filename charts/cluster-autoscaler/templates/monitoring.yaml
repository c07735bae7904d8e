{{- $monitor := .Values.serviceMonitor }}
{{- if $monitor.enabled }}
{{- if not .Values.service.create }}{{ fail "serviceMonitor needs service.create" }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "cluster-autoscaler.metadata" (dict "root" . "namespace" $monitor.namespace "labels" $monitor.selector "annotations" $monitor.annotations) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels: {{- include "cluster-autoscaler.selector" . | nindent 6 }}
  endpoints:
    - port: {{ quote .Values.service.portName }}
      {{- range $field := list "interval" "path" "relabelings" "metricRelabelings" }}
      {{- with get $monitor $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
{{- $rule := .Values.prometheusRule }}
{{- if $rule.enabled }}
{{- $groups := $rule.defaultRules | ternary (.Files.Get "files/alerts.yaml" | fromYaml).groups list }}
{{- with $rule.rules }}{{ $groups = append $groups (dict "name" "cluster-autoscaler-custom" "rules" .) }}{{ end }}
{{- if $rule.interval }}{{ range $groups }}{{ $_ := set . "interval" $rule.interval }}{{ end }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "cluster-autoscaler.metadata" (dict "root" . "namespace" $rule.namespace "labels" $rule.additionalLabels) }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- $dashboard := .Values.grafanaDashboard }}
{{- if $dashboard.enabled }}
{{- $name := print (include "cluster-autoscaler.fullname" .) "-dashboard" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "cluster-autoscaler.metadata" (dict "root" . "name" $name "namespace" $dashboard.namespace "labels" $dashboard.labels "annotations" $dashboard.annotations) }}
data:
  cluster-autoscaler.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
