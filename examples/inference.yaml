# Six replicas that claim two GPUs each through DRA. The pool l40 has never had a node, so an override gives its devices.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: infer
spec:
  replicas: 6
  selector:
    matchLabels: {app: infer}
  template:
    metadata:
      labels: {app: infer}
    spec:
      resourceClaims:
      - name: gpus
        resourceClaimTemplateName: two-gpus
      containers:
      - name: main
        image: example.com/infer
        resources:
          requests: {cpu: 8, memory: 64Gi}
          claims:
          - name: gpus
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-gpus
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly: {deviceClassName: gpu.nvidia.com, count: 2}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
spec:
  selectors:
  - cel: {expression: device.driver == "gpu.nvidia.com"}
---
# This replaces the ConfigMap in prices.yaml, as "kubectl apply" would, so it repeats the prices.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-autoscaler-template-overrides
  namespace: kube-system
data:
  cpu: "hourlyPrice: 4"
  h100: "hourlyPrice: 50"
  l40: |
    hourlyPrice: 10
    devices:
    - driver: gpu.nvidia.com
      count: 8
      attributes: {type: gpu, productName: NVIDIA L40}
      capacity: {memory: 48Gi}
