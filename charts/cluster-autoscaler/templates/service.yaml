{{- $service := .Values.service }}
{{- if $service.create }}
apiVersion: v1
kind: Service
{{ include "cluster-autoscaler.metadata" (dict "root" . "labels" $service.labels "annotations" $service.annotations) }}
spec:
  type: {{ $service.type }}
  {{- with $service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "cluster-autoscaler.selector" . | nindent 4 }}
  ports:
    - name: {{ quote $service.portName }}
      port: {{ $service.servicePort }}
      targetPort: http
{{- end }}
