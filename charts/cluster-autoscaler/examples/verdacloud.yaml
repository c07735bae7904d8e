cloudProvider: verdacloud
autoscalingGroups:
  - {name: train, instanceType: 1H100.80S.30V, minSize: 0, maxSize: 4}
verdacloud:
  credentialsSecret: verda
  configSecret: verda
