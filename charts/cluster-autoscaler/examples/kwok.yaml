# Install a KWOK controller first.
cloudProvider: kwok
kwok:
  templates: |
    apiVersion: v1
    kind: Node
    metadata:
      labels: {kwok-nodegroup: gpu, kubernetes.io/os: linux}
      annotations: {cluster-autoscaler.kwok.nodegroup/max-count: "20"}
    status:
      capacity: {cpu: 96, memory: 1Ti, pods: 110, nvidia.com/gpu: 8}
