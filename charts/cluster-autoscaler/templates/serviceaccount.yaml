{{- $account := .Values.rbac.serviceAccount }}
{{- if $account.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "cluster-autoscaler.metadata" (dict "root" . "name" $account.name "annotations" $account.annotations) }}
automountServiceAccountToken: {{ $account.automountServiceAccountToken }}
{{- end }}
