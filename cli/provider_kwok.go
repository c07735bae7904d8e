//go:build kwok || !(aws || clusterapi || coreweave || externalgrpc || verdacloud)

package cli

import "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kwok"

func init() { providers[kwok.Name] = kwok.New }
