// Package oci scales the OKE node pools, or the Compute instance pools, of one Oracle Cloud region.
// Only Refresh and the writes call OCI. Of the autoscaler it imports the contract, the kit and the HTTP wrappers.
package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// Name is the value of --cloud-provider that selects this provider.
const Name = "oci"

const (
	// staleTime is how long after a write OCI is taken to answer with an earlier state.
	staleTime = 15 * time.Second
	// retryTime is how long a failed look-up is not repeated.
	retryTime     = time.Minute
	parallelReads = 8
)

type provider struct {
	*kit.Provider
	options   cloudprovider.Options
	selection selection
	interval  time.Duration
	service   service
	shapes    *shapes

	// Only list uses these. discovered is by the position of the flag.
	discovered kit.Cache[int, []summary]
	groups     map[string]*group
}

// New reads the flags, the cloud-config and the credentials. It reads no pool before the first Refresh.
func New(ctx context.Context, options cloudprovider.Options) (cloudprovider.CloudProvider, error) {
	return newProvider(ctx, options, func(c config) (*client, error) { return connect(c, options.Fence) })
}

func newProvider(
	ctx context.Context, options cloudprovider.Options, connect func(config) (*client, error),
) (cloudprovider.CloudProvider, error) {
	selection, err := parseSelection(options.NodeGroupSpecs, options.AutoDiscoverySpecs)
	if err != nil {
		return nil, err
	}
	config, err := readConfig(options.CloudConfig, selection.kind)
	if err != nil {
		return nil, err
	}
	client, err := connect(config)
	if err != nil {
		return nil, err
	}
	p := &provider{
		options: options, selection: selection, interval: config.interval, service: nodePools{client}, shapes: newShapes(client),
		discovered: kit.Cache[int, []summary]{Lifetime: config.interval, Retry: staleTime},
	}
	if selection.kind == instancePoolKind {
		p.service = newInstancePools(client, config.compartment, options.Nodes)
	}
	p.Provider = kit.New(ctx, options, kit.Config{
		Name: Name, List: p.list, KeyOf: instanceID, Lag: kit.Lag{Stale: staleTime}, DeleteBatch: 1,
	})
	return p, nil
}

func (p *provider) BalancingIgnoredLabels() []string {
	return []string{"displayName", "hostname", "internal_addr", faultDomainLabel}
}

func (p *provider) list(ctx context.Context) ([]kit.Group, error) {
	selected, problems := p.selectPools(ctx)
	ids, groups := slices.Sorted(maps.Keys(selected)), map[string]*group{}
	for _, id := range ids {
		groups[id] = cmp.Or(p.groups[id], &group{provider: p, id: id})
	}
	listing := make([]kit.Group, len(ids))
	err := errors.Join(kit.Each(ctx, len(ids), parallelReads, func(i int) error {
		listing[i] = groups[ids[i]].refresh(ctx, selected[ids[i]])
		return nil
	})...)
	p.groups = groups
	if err != nil || ctx.Err() != nil {
		// The kit gets none of these reads, so they are due again.
		for _, g := range groups {
			g.readAt = time.Time{}
		}
		return nil, errors.Join(err, ctx.Err())
	}
	for _, entry := range listing {
		if groups[entry.ID].latest != nil {
			p.adoptNodes(ctx)
			return listing, nil
		}
		problems = errors.Join(problems, fmt.Errorf("%s: %w", entry.ID, entry.Err))
	}
	// With not one pool ever read, the credentials or the policy are at fault, which the health check should show.
	return listing, problems
}

// selectPools returns the bounds of each pool, and the errors of the discovery flags that have never had an answer.
func (p *provider) selectPools(ctx context.Context) (selected map[string]bounds, problems error) {
	selected = maps.Clone(p.selection.named)
	for i, d := range p.selection.discoveries {
		pools, err := p.discovered.Get(ctx, i, func() ([]summary, error) {
			pools, err := p.service.list(ctx, d)
			p.Warn(ctx, "Cannot discover pools; those found earlier are kept", "", err)
			return pools, err
		})
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("listing the pools of %s: %w", d.compartment, err))
		}
		for _, pool := range pools {
			if d.matches(pool) {
				selected[pool.id], err = d.boundsOf(pool)
				p.Warn(ctx, "A tag with a pool's bound is ignored", pool.id, err)
			}
		}
	}
	if len(selected) == 0 && problems == nil {
		p.Warn(ctx, "No pool is scaled", "", errors.New("none has all the tags of --node-group-auto-discovery"))
	}
	return selected, problems
}
