// Package azure scales the virtual machine scale sets of one subscription and resource group.
// Only Refresh, the writes and the prices call Azure. Of the autoscaler it imports the contract, the kit, the options,
// the HTTP wrappers and the version.
package azure

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// Name is the value of --cloud-provider that selects this provider.
const Name = "azure"

// staleTime is how long after a change Azure may still answer with an earlier state.
const staleTime = 10 * time.Second

type provider struct {
	*kit.Provider
	settings  settings
	selection selection
	client    *client

	builtInSizes sizes
	listedSizes  kit.Cache[string, sizes]
	pricesURL    string
	prices       kit.Cache[offer, listPrice]
	// models are those of the last listing.
	models atomic.Pointer[[]*model]

	// Only the listing uses these. groups is by name in lower case.
	groups                  map[string]*group
	firstListedAt, listedAt time.Time
}

// New reads the cloud-config and the environment. It reads no scale set before the first Refresh.
func New(ctx context.Context, options cloudprovider.Options) (cloudprovider.CloudProvider, error) {
	return newProvider(ctx, options, network{
		transport:       http.DefaultTransport,
		subscriptionURL: "http://169.254.169.254/metadata/instance/compute/subscriptionId?api-version=2021-02-01&format=text",
		pricesURL:       "https://prices.azure.com/api/retail/prices",
	})
}

func newProvider(ctx context.Context, options cloudprovider.Options, net network) (cloudprovider.CloudProvider, error) {
	p := &provider{
		builtInSizes: parseSizes(builtInSizes),
		listedSizes:  kit.Cache[string, sizes]{Lifetime: 10 * time.Minute, Retry: 10 * time.Minute},
		pricesURL:    net.pricesURL,
		prices:       kit.Cache[offer, listPrice]{Lifetime: 6 * time.Hour, Retry: 5 * time.Minute},
	}
	var err error
	p.selection, err = parseSelection(options.NodeGroupSpecs, options.AutoDiscoverySpecs)
	if err != nil {
		return nil, err
	}
	if len(options.AutoDiscoverySpecs) > 1 {
		klog.FromContext(ctx).Error(nil, "A scale set must have the tags of every --node-group-auto-discovery flag")
	}
	p.settings, err = readSettings(options.CloudConfig)
	if err != nil {
		return nil, err
	}
	p.client, err = newClient(ctx, p.settings, options.Fence, net)
	if err != nil {
		return nil, err
	}
	p.Provider = kit.New(ctx, options, kit.Config{
		Name: Name, GPULabel: aksPrefix + "accelerator", List: p.list, KeyOf: keyOfNode, Lag: kit.Lag{Stale: staleTime},
	})
	return p, nil
}

func (p *provider) BalancingIgnoredLabels() []string {
	return []string{
		"agentpool", aksPrefix + "agentpool", aksPrefix + "node-image-version", aksPrefix + "consolidated-additional-properties",
		diskZoneLabel, "aksEngineVersion", "creationSource", "poolName", "resourceNameSuffix",
	}
}
