// Package hetzner scales groups of servers at Hetzner Cloud. Hetzner has no groups of its own, so a group is this
// cluster's servers that carry its name in a label. Of the autoscaler it imports only the cloudprovider contract and kit.
package hetzner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// Name is the value of --cloud-provider that selects this provider.
const Name = "hetzner"

const (
	// concurrency is how many servers are created, started or deleted at a time.
	concurrency = 10
	// orderWait is how long a scale-up waits for Hetzner to accept its servers.
	orderWait = 5 * time.Second
	// staleTime is how long a list may show an earlier state.
	staleTime = 30 * time.Second
	// joinTime is how long a server that has started may take to register.
	joinTime = 10 * time.Minute
)

type provider struct {
	*kit.Provider
	// Collector gives the counts and durations of calls.
	prometheus.Collector
	settings *settings
	client   *hcloud.Client
	nodes    corelisters.NodeLister
	uid      string

	// groups and network are set once, before the first listing.
	groups  []*group
	network *hcloud.Network

	serverTypes kit.Cache[struct{}, []*hcloud.ServerType]
	latest      atomic.Pointer[inventory]
	listBudget  *rate.Limiter
	listErr     error
	boots       boots
	// tending is set while a round of background writes runs.
	tending atomic.Bool
}

// New returns the provider. It fails on a bad configuration, a rejected token, or a resource that the project lacks.
func New(ctx context.Context, options cloudprovider.Options) (cloudprovider.CloudProvider, error) {
	return newProvider(ctx, options, os.Getenv, http.DefaultTransport)
}

func newProvider(
	ctx context.Context, options cloudprovider.Options, getenv func(string) string, network http.RoundTripper,
) (cloudprovider.CloudProvider, error) {
	s, err := loadSettings(options.NodeGroupSpecs, getenv)
	if err != nil {
		return nil, err
	}
	for _, warning := range s.warnings {
		klog.FromContext(ctx).Info("Check the Hetzner configuration", "warning", warning)
	}
	metrics := prometheus.NewRegistry()
	p := &provider{
		Collector: metrics, settings: s, client: newClient(s, options, network, metrics), nodes: options.Nodes,
		listBudget: rate.NewLimiter(rate.Every(listCallInterval), listBurst), boots: boots{byServer: map[int64]*boot{}},
	}
	p.serverTypes.Lifetime = 10 * time.Minute
	p.serverTypes.Retry = 30 * time.Second
	p.latest.Store(&inventory{})
	p.Provider = kit.New(ctx, options, kit.Config{
		Name: Name, GPULabel: "hcloud/gpu-node", List: p.list, KeyOf: keyOf, GroupOf: p.groupOfOrphan,
		Lag: kit.Lag{Stale: staleTime}, Parallel: concurrency, OrderWait: orderWait,
	})

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if p.uid, err = kit.ClusterUID(ctx, options.Kube); err != nil {
		return nil, err
	}
	// Any other failure may pass, and Refresh reports it for as long as it lasts.
	switch err := cmp.Or(p.resolveGroups(ctx), p.refreshServerTypes(ctx)); {
	case hcloud.IsError(err, hcloud.ErrorCodeUnauthorized):
		return nil, fmt.Errorf("HCLOUD_TOKEN: %w", err)
	case errors.Is(err, errMisconfigured):
		return nil, err
	}
	return p, nil
}

// DefaultProvisionTime keeps the core from deleting a server that is still within its creation time-out.
func (p *provider) DefaultProvisionTime() time.Duration { return p.settings.creationTimeout + joinTime }
