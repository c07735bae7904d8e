cloudProvider: aws
awsRegion: eu-west-1
# Finds the Auto Scaling groups tagged k8s.io/cluster-autoscaler/enabled and k8s.io/cluster-autoscaler/prod.
autoDiscovery:
  clusterName: prod
rbac:
  serviceAccount:
    annotations:
      eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/cluster-autoscaler
