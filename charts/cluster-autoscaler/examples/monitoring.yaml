serviceMonitor:
  enabled: true
  selector: {release: kube-prometheus-stack}
prometheusRule:
  enabled: true
  additionalLabels: {release: kube-prometheus-stack}
grafanaDashboard:
  enabled: true
