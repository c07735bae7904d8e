apiVersion: v2
name: cluster-autoscaler
description: Grows and shrinks a cluster's node groups, GPUs and DRA devices included.
type: application
version: 0.1.0
appVersion: v0.1.0
keywords: [autoscaling, gpu, dra]
