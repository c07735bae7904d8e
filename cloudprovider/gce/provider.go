// Package gce scales zonal managed instance groups (MIGs) of Compute Engine.
// Only Refresh and the writes call the API. Of the autoscaler it imports the contract, the kit, the options and the transport.
package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// Name is the value of --cloud-provider that selects this provider.
const Name = "gce"

type flags struct {
	regional   bool
	concurrent int
	listingGap time.Duration
}

type provider struct {
	*kit.Provider
	// Collector gives the counts of calls.
	prometheus.Collector
	flags     flags
	client    *client
	selection selection
	nodes     corelisters.NodeLister
	// gpuCounts is for pricing a node that offers its GPUs only through DRA.
	gpuCounts kit.Cache[gpuMachine, int64]

	// Only list uses groups.
	groups map[migRef]*group
}

// Flags defines the provider's own flags, and returns its constructor.
func Flags(set *pflag.FlagSet) cloudprovider.Constructor {
	var f flags
	set.BoolVar(&f.regional, "regional", false, "gce: discover groups in every zone of the region.")
	set.IntVar(&f.concurrent, "gce-concurrent-refreshes", 1, "gce: how many groups are read at a time.")
	set.DurationVar(&f.listingGap, "gce-mig-instances-min-refresh-wait-time", 5*time.Second,
		"gce: the shortest time between two refreshes of a group's instances.")
	return func(ctx context.Context, options cloudprovider.Options) (cloudprovider.CloudProvider, error) {
		return newProvider(ctx, options, f, http.DefaultTransport)
	}
}

// newProvider reads the cloud-config and finds the credentials. It reads no group before the first Refresh.
func newProvider(
	ctx context.Context, options cloudprovider.Options, f flags, network http.RoundTripper,
) (cloudprovider.CloudProvider, error) {
	file, err := readCloudConfig(klog.FromContext(ctx), options.CloudConfig)
	if err != nil {
		return nil, fmt.Errorf("--cloud-config=%s: %w", options.CloudConfig, err)
	}
	p := &provider{flags: f, nodes: options.Nodes}
	if p.selection, err = parseSelection(options.NodeGroupSpecs, options.AutoDiscoverySpecs); err != nil {
		return nil, err
	}
	if err := p.selection.locate(ctx, file, f.regional); err != nil {
		return nil, err
	}
	if len(p.selection.named)+len(p.selection.prefixes) == 0 {
		klog.FromContext(ctx).Error(nil, "No group is scaled: set --nodes, --node-group-auto-discovery or another --cloud-provider")
	} else if network, err = authorize(ctx, file, options.Fence, network); err != nil {
		return nil, err
	}
	if p.client, err = newClient(ctx, file.endpoint, options.UserAgent, network); err != nil {
		return nil, err
	}
	p.Collector = p.client.calls
	p.Provider = kit.New(ctx, options, kit.Config{
		Name: Name, GPULabel: gpuLabel, List: p.list, KeyOf: instanceKey, Lag: kit.Lag{Stale: 15 * time.Second}, DeleteBatch: batchSize,
	})
	return p, nil
}

func (p *provider) BalancingIgnoredLabels() []string { return []string{diskZoneLabel} }

var providerIDForm = regexp.MustCompile(`^gce://[^/]+/[^/]+/[^/]+$`)

func instanceKey(node *corev1.Node) string { return providerIDForm.FindString(node.Spec.ProviderID) }

// list fails only if nothing at all can be read, as with bad credentials.
func (p *provider) list(ctx context.Context) ([]kit.Group, error) {
	searched, searchErr := p.searchedZones(ctx)
	zones := slices.Clone(searched)
	bounds := maps.Clone(p.selection.named)
	for ref := range bounds {
		zones = append(zones, ref.zoneRef)
	}
	migs, unlisted := p.listZones(ctx, zones)
	for ref := range migs {
		if spec, matched := p.selection.match(ref); matched && slices.Contains(searched, ref.zoneRef) {
			bounds[ref] = spec
		}
	}
	for ref, g := range p.groups {
		if unlisted[ref.zoneRef] != nil {
			bounds[ref] = g.bounds
		}
	}
	refs := slices.SortedFunc(maps.Keys(bounds), func(a, b migRef) int { return strings.Compare(a.id(), b.id()) })
	groups, listing := map[migRef]*group{}, make([]kit.Group, len(refs))
	for i, ref := range refs {
		groups[ref] = cmp.Or(p.groups[ref], &group{provider: p, ref: ref, bounds: bounds[ref]})
		listing[i] = kit.Group{ID: ref.id(), Name: ref.name, Driver: groups[ref]}
	}
	refresh := func(i int) error {
		return groups[refs[i]].refresh(ctx, migs[refs[i]], unlisted[refs[i].zoneRef], &listing[i])
	}
	for i, err := range kit.Each(ctx, len(refs), p.flags.concurrent, refresh) {
		listing[i].Err = err
	}
	p.groups = groups

	failure := errors.Join(append(slices.Collect(maps.Values(unlisted)), searchErr)...)
	if len(migs) == 0 && failure != nil && !slices.ContainsFunc(listing, func(g kit.Group) bool { return g.Err == nil }) {
		return nil, failure
	}
	p.Warn(ctx, "Discovery cannot list the zones of the region", "", searchErr)
	p.Warn(ctx, "The managed instance groups of a zone cannot be listed", "", slices.Collect(maps.Values(unlisted))...)
	if len(searched) > 0 && len(listing) == 0 {
		p.Warn(ctx, "No zonal managed instance group matches --node-group-auto-discovery", "", fmt.Errorf("searched %v", searched))
	}
	return listing, ctx.Err()
}

func (p *provider) searchedZones(ctx context.Context) ([]zoneRef, error) {
	s := p.selection
	if len(s.prefixes) == 0 {
		return nil, nil
	} else if !p.flags.regional {
		return []zoneRef{{s.project, s.location}}, nil
	}
	return p.client.zonesOf(ctx, s.project, s.location)
}

// listZones asks the zones side by side, so that one that hangs costs one deadline.
func (p *provider) listZones(ctx context.Context, zones []zoneRef) (map[migRef]*compute.InstanceGroupManager, map[zoneRef]error) {
	slices.SortFunc(zones, func(a, b zoneRef) int { return strings.Compare(a.String(), b.String()) })
	zones = slices.Compact(zones)
	found := make([][]*compute.InstanceGroupManager, len(zones))
	errs := kit.Each(ctx, len(zones), len(zones), func(i int) (err error) {
		found[i], err = p.client.listMIGs(ctx, zones[i])
		return err
	})
	migs, unlisted := map[migRef]*compute.InstanceGroupManager{}, map[zoneRef]error{}
	for i, zone := range zones {
		if errs[i] != nil {
			unlisted[zone] = fmt.Errorf("listing the managed instance groups of %s: %w", zone, errs[i])
		}
		for _, mig := range found[i] {
			migs[migRef{zone, mig.Name}] = mig
		}
	}
	return migs, unlisted
}
