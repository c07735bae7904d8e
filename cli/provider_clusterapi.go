//go:build clusterapi || !(aws || coreweave || externalgrpc || kwok || verdacloud)

package cli

import "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/clusterapi"

func init() { providers[clusterapi.Name] = clusterapi.New }
