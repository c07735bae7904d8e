{{- $name := .Values.name }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {helm.sh/chart: cluster-autoscaler-{{ .Values.version }}}
spec:
  selector:
    matchLabels: &labels {{ merge (dict "app.kubernetes.io/instance" .Release.Name) .Values.selector | toJson }}
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: {{ $name }}
      containers:
        - name: {{ get .Values.selector "app.kubernetes.io/name" }}
          image: example.com/earlier
          command: [./cluster-autoscaler, --cloud-provider={{ .Values.provider }}]
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: {{ $name }}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: {{ $name }}}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: {{ $name }}, namespace: {{ .Values.monitorIn }}}
