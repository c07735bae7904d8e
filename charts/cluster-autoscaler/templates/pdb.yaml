{{- with .Values.podDisruptionBudget }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "cluster-autoscaler.metadata" (dict "root" $ "annotations" .annotations) }}
spec:
  {{- pick . (kindIs "invalid" .minAvailable | ternary "maxUnavailable" "minAvailable") | toYaml | nindent 2 }}
  selector:
    matchLabels: {{- .selector | default (include "cluster-autoscaler.instance-name" $ | fromYaml) | toYaml | nindent 6 }}
{{- end }}
