# ProvisioningRequests, CapacityBuffers and CapacityQuotas. The roles follow these flags.
extraArgs:
  enable-provisioning-requests: true
  capacity-buffer-controller-enabled: true
  capacity-buffer-pod-injection-enabled: true
  capacity-quotas-enabled: true
