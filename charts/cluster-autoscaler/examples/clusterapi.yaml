# Runs in the management cluster, in the namespace of the Cluster named prod, and scales that cluster.
cloudProvider: clusterapi
clusterAPIMode: kubeconfig-incluster
clusterAPIKubeconfigSecret: prod-kubeconfig
autoDiscovery:
  clusterName: prod
  namespace: clusters
rbac:
  clusterScoped: false
  # For scaling from zero. Name the machine templates of your infrastructure provider.
  additionalRules:
    - apiGroups: [infrastructure.cluster.x-k8s.io]
      resources: [dockermachinetemplates]
      verbs: [list, watch]
