//go:build verdacloud || !(aws || clusterapi || coreweave || externalgrpc || kwok)

package cli

import "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud"

func init() { providers[verdacloud.Name] = verdacloud.New }
