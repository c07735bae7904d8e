{{- $service := .Values.service }}
{{- if $service.create }}
apiVersion: v1
kind: Service
{{ include "cluster-autoscaler.metadata" (dict "root" . "labels" $service.labels "annotations" $service.annotations) }}
spec:
  type: {{ $service.type }}
  {{- range $field := list "clusterIP" "externalIPs" "loadBalancerIP" "loadBalancerSourceRanges" }}
  {{- with get $service $field }}
  {{- dict $field . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  selector: {{- $service.selector | default (include "cluster-autoscaler.instance-name" . | fromYaml) | toYaml | nindent 4 }}
  ports:
    - name: {{ quote $service.portName }}
      port: {{ $service.servicePort }}
      targetPort: http
{{- end }}
