{{- $account := .Values.rbac.serviceAccount }}
{{- /* Upstream's chart leaves the account to whoever makes the roles. */}}
{{- if and $account.create (or .Values.rbac.create (not (include "cluster-autoscaler.naming" . | fromJson).upstream)) }}
{{- $annotations := include "cluster-autoscaler.expandedAnnotations" (list . $account.annotations) | fromJson }}
apiVersion: v1
kind: ServiceAccount
{{ include "cluster-autoscaler.metadata" (dict "root" . "name" $account.name "annotations" $annotations) }}
automountServiceAccountToken: {{ $account.automountServiceAccountToken }}
{{- end }}
