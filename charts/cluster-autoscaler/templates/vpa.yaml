{{- $vpa := .Values.vpa | default dict }}
{{- if $vpa.enabled }}
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
{{ include "cluster-autoscaler.metadata" (dict "root" .) }}
spec:
  targetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "cluster-autoscaler.fullname" . | quote }}
  {{- with $vpa.updateMode }}
  updatePolicy:
    updateMode: {{ quote . }}
  {{- end }}
  {{- with $vpa.recommender }}
  recommenders:
    - name: {{ quote . }}
  {{- end }}
  resourcePolicy:
    containerPolicies:
      - {{ merge (dict "containerName" (include "cluster-autoscaler.containerName" .)) ($vpa.containerPolicy | default dict) | toJson }}
{{- end }}
