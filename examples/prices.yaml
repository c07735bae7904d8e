# Made-up prices for one node and one hour, as "kubectl get configmap" prints the cluster's overrides.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-autoscaler-template-overrides
  namespace: kube-system
  uid: overrides
data:
  cpu: "hourlyPrice: 4"
  h100: "hourlyPrice: 50"
  l40: "hourlyPrice: 10"
