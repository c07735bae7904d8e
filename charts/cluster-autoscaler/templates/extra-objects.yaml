{{- range .Values.extraObjects }}
---
{{ tpl (include "cluster-autoscaler.text" .) $ }}
{{- end }}
