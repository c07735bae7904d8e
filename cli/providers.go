package cli

import (
	"context"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/coreweave"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/externalgrpc"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud"
)

// providers holds a constructor for each value of --cloud-provider.
var providers = map[string]func(context.Context, cloudprovider.Options) (cloudprovider.CloudProvider, error){
	coreweave.Name:    coreweave.New,
	externalgrpc.Name: externalgrpc.New,
	verdacloud.Name:   verdacloud.New,
}
