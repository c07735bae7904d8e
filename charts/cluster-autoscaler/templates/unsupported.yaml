{{- /* Values of upstream's chart that this one cannot honour. They pass at their defaults, so that a copy of all of them renders. */}}
{{- range $key, $default := dict "civoApiUrl" "https://api.civo.com" "civoApiKey" "" "civoClusterID" "" "civoRegion" ""
  "magnumCABundlePath" "/etc/kubernetes/ca-bundle.crt" "magnumClusterName" "" }}
  {{- if ne (get $.Values $key | default $default | toString) $default }}
    {{- fail (print $key " is for a provider that this autoscaler lacks: remove it") }}
  {{- end }}
{{- end }}
{{- if without (.Values.autoDiscovery.roles | default list) "worker" }}
  {{- fail "autoDiscovery.roles is for a provider that this autoscaler lacks: remove it" }}
{{- end }}
{{- if .Values.rbac.pspEnabled }}{{ fail "Kubernetes has had no PodSecurityPolicy since 1.25: remove rbac.pspEnabled" }}{{ end }}
