//go:build externalgrpc || !(aws || clusterapi || coreweave || kwok || verdacloud)

package cli

import "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/externalgrpc"

func init() { providers[externalgrpc.Name] = externalgrpc.New }
