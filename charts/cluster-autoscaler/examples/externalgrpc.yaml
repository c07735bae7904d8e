cloudProvider: externalgrpc
externalgrpc:
  address: provider.kube-system.svc:8086
  tlsSecret: provider-client-tls
