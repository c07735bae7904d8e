conditions:
- {type: Accepted, status: "True", reason: Accepted, message: The autoscaler has taken it up., lastTransitionTime: "1999-12-31T22:30:00Z", observedGeneration: 1}
- {type: Provisioned, status: "False", reason: CapacityIsProvisioning, message: 2 of 6 pods have a node that is ready., lastTransitionTime: "1999-12-31T22:30:00Z", observedGeneration: 1}
provisioningClassDetails:
  clusterAutoscalerOrder.v1: '{"since":"1999-12-31T23:00:00Z","awaited":[{"group":"id-b","floor":0}],"failed":[{"group":"id-a","floor":1,"releaseUntil":"2000-01-01T00:20:00Z"}]}'
