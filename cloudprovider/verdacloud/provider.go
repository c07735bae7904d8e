// Package verdacloud scales groups of VMs at Verda, formerly DataCrunch. Verda has no groups of its own, so a group is
// this cluster's VMs whose hostnames share a pattern. Of the autoscaler it imports only the cloudprovider contract and kit.
package verdacloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/api"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/settings"
	"k8s.io/autoscaler/cluster-autoscaler/internal/transport"
)

// Name is the value of --cloud-provider that selects this provider.
const Name = "verdacloud"

const (
	// concurrency is how many VMs are created, or deleted, at a time.
	concurrency = 10
	// stepTimeout bounds a step that the core's loop waits for.
	stepTimeout = 15 * time.Second
	// listLag is how long the list may take to show a change.
	listLag = 5 * time.Minute
)

type provider struct {
	*kit.Provider
	settings *settings.Settings
	client   *api.Client
	nodes    corelisters.NodeLister
	groups   []*group
	uid      string
	suffix   func() string

	catalogue kit.Cache[struct{}, []api.InstanceType]
	volumes   kit.Cache[string, api.Volume]
	latest    atomic.Pointer[inventory]
	// extraLists keeps under 120 lists a minute, so that a fast loop skips a list rather than waits for one.
	extraLists *rate.Limiter
	// cleaning is set during a clean-up, and cleanUpAt is when the next is due.
	cleaning  atomic.Bool
	cleanUpAt atomic.Pointer[time.Time]
}

// New returns the provider. It fails on a bad configuration or rejected credentials. It changes nothing at Verda,
// since the process may not be the leader.
func New(ctx context.Context, opts cloudprovider.Options) (cloudprovider.CloudProvider, error) {
	return newProvider(ctx, opts, os.Getenv, http.DefaultTransport)
}

func newProvider(
	ctx context.Context, opts cloudprovider.Options, getenv func(string) string, network http.RoundTripper,
) (cloudprovider.CloudProvider, error) {
	s, err := settings.Load(opts, getenv)
	if err != nil {
		return nil, err
	}
	for _, warning := range s.Warnings {
		klog.FromContext(ctx).Info("Check the Verda configuration", "warning", warning)
	}
	s.API.UserAgent = cmp.Or(opts.UserAgent, "cluster-autoscaler") + "/" + Name
	s.API.Transport = transport.Fenced(opts.Fence, network)
	p := &provider{settings: s, client: api.New(s.API), nodes: opts.Nodes, suffix: randomSuffix, extraLists: rate.NewLimiter(1.5, 20)}
	check, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if p.uid, err = kit.ClusterUID(check, opts.Kube); err != nil {
		return nil, err
	}
	// Any other failure may pass, and Refresh reports it for as long as it lasts.
	if _, err := p.client.Token(check); errors.Is(err, api.ErrCredentials) {
		return nil, fmt.Errorf("VERDA_CLIENT_ID and VERDA_CLIENT_SECRET: %w", err)
	}
	for _, spec := range s.Groups {
		p.groups = append(p.groups, &group{Group: spec, provider: p})
	}
	p.catalogue.Lifetime = time.Hour
	p.catalogue.Retry = 30 * time.Second
	p.volumes.Lifetime = time.Minute
	p.latest.Store(&inventory{})
	p.Provider = kit.New(ctx, opts, kit.Config{
		Name: Name, GPULabel: acceleratorLabel, List: p.list, KeyOf: keyOf, GroupOf: p.groupOf,
		Lag: kit.Lag{Resize: listLag}, Parallel: concurrency,
	})
	return p, nil
}

// HasInstance also answers for VMs of no group, since the list has the whole project.
func (p *provider) HasInstance(ctx context.Context, node *corev1.Node) (bool, error) {
	has, err := p.Provider.HasInstance(ctx, node)
	if latest := p.latest.Load(); err != nil && keyOf(node) != "" && latest.vms != nil {
		return latest.byHostname[keyOf(node)].exists(), nil
	}
	return has, err
}

// groupOf names the group of a Node whose VM is gone.
func (p *provider) groupOf(node *corev1.Node) string {
	at := parseProviderID(node.Spec.ProviderID)
	if g, stated := p.groupNamed(at.hostname); g != nil && stated == at && !p.latest.Load().byHostname[at.hostname].exists() {
		return g.Name
	}
	return ""
}
