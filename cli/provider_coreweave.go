//go:build coreweave || !(aws || clusterapi || externalgrpc || kwok || verdacloud)

package cli

import "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/coreweave"

func init() { providers[coreweave.Name] = coreweave.New }
