# A queue that admits a Job only once the autoscaler has nodes and devices for all its pods. See gangs.md.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ProvisioningRequestConfig
metadata: {name: whole-gang}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: whole-gang}
spec:
  controllerName: kueue.x-k8s.io/provisioning-request
  parameters: {apiGroup: kueue.x-k8s.io, kind: ProvisioningRequestConfig, name: whole-gang}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: any-node}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: training}
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks: [{name: whole-gang}]
  resourceGroups:
    - coveredResources: [cpu, memory, example.com/gpu]
      flavors:
        - name: any-node
          resources:
            - {name: cpu, nominalQuota: 1024}
            - {name: memory, nominalQuota: 16Ti}
            - {name: example.com/gpu, nominalQuota: 64}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: training, namespace: default}
spec: {clusterQueue: training}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: eight-gpus, namespace: default}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly: {deviceClassName: gpu.nvidia.com, count: 8}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: default
  labels: {kueue.x-k8s.io/queue-name: training}
spec:
  suspend: true
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {app: pretrain}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: eight-gpus}]
      containers:
        - name: worker
          image: registry.example.com/trainer
          resources:
            requests: {cpu: 64, memory: 1Ti}
            claims: [{name: gpus}]
