// Package aws scales the EC2 Auto Scaling groups of one account and region.
// Only Refresh and the writes call AWS. Of the autoscaler it imports the contract, the kit, the options and the version.
package aws

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// Name is the value of --cloud-provider that selects this provider.
const Name = "aws"

const (
	enabledAnnotation = "k8s.io/cluster-autoscaler-enabled"
	ebsZoneLabel      = "topology.ebs.csi.aws.com/zone"
	eksGroupLabel     = "eks.amazonaws.com/nodegroup"

	// listInterval is how often all groups are described. Those that are changing are described in every loop.
	listInterval = time.Minute
	// staleTime is how long after a write AWS may still answer with an earlier size.
	staleTime = 15 * time.Second
)

type provider struct {
	*kit.Provider
	// Collector gives the durations of calls.
	prometheus.Collector
	client    *client
	selection selection
	modeller  *modeller
	nodes     corelisters.NodeLister

	// Only list uses these.
	groups   map[string]*group
	listedAt time.Time
}

// Flags defines the provider's own flags, and returns its constructor.
func Flags(f *pflag.FlagSet) cloudprovider.Constructor {
	staticTypes := f.Bool("aws-use-static-instance-list", false, "aws: take instance types from the built-in table alone.")
	return func(ctx context.Context, options cloudprovider.Options) (cloudprovider.CloudProvider, error) {
		return newProvider(ctx, options, *staticTypes)
	}
}

type sdkOption = func(*awsconfig.LoadOptions) error

// newProvider reads the cloud-config and the SDK's environment. It describes no group before the first Refresh.
func newProvider(
	ctx context.Context, options cloudprovider.Options, staticTypes bool, sdkOptions ...sdkOption,
) (_ cloudprovider.CloudProvider, err error) {
	p := &provider{nodes: options.Nodes, groups: map[string]*group{}}
	if p.selection, err = parseSelection(klog.FromContext(ctx), options.NodeGroupSpecs, options.AutoDiscoverySpecs); err != nil {
		return nil, err
	}
	file, err := readCloudConfig(klog.FromContext(ctx), options.CloudConfig)
	if err != nil {
		return nil, fmt.Errorf("--cloud-config=%s: %w", options.CloudConfig, err)
	}
	if p.client, err = newClient(ctx, file, options.Fence, sdkOptions); err != nil {
		return nil, err
	}
	if p.modeller, err = newModeller(p.client, staticTypes); err != nil {
		return nil, err
	}
	p.Collector = p.client.durations
	p.Provider = kit.New(ctx, options, kit.Config{
		Name: Name, GPULabel: "k8s.amazonaws.com/accelerator", List: p.list, KeyOf: instanceID,
		Lag: kit.Lag{Stale: staleTime}, DeleteBatch: 1,
	})
	return p, nil
}

func (p *provider) BalancingIgnoredLabels() []string {
	return []string{
		"alpha.eksctl.io/instance-id", "alpha.eksctl.io/nodegroup-name", eksGroupLabel,
		"k8s.amazonaws.com/eniConfig", "lifecycle", ebsZoneLabel, "topology.k8s.aws/zone-id",
	}
}

func (p *provider) HasInstance(ctx context.Context, node *corev1.Node) (bool, error) {
	if node.Annotations[enabledAnnotation] == "false" {
		return false, cloudprovider.ErrNotImplemented
	}
	return p.Provider.HasInstance(ctx, node)
}

// instanceID ignores the zone, which kubelets and cloud controllers spell in several ways or leave out.
func instanceID(node *corev1.Node) string {
	if path, ok := strings.CutPrefix(node.Spec.ProviderID, "aws://"); ok {
		return path[strings.LastIndexByte(path, '/')+1:]
	}
	return ""
}

func (p *provider) list(ctx context.Context) ([]kit.Group, error) {
	found, err := p.describeDue(ctx)
	if err != nil {
		return nil, fmt.Errorf("describing Auto Scaling groups: %w", err)
	}
	if len(found) > 0 {
		p.modeller.listTypes(ctx)
	}
	states := map[string]*kit.State{}
	for name, asg := range found {
		if _, named := p.selection.named[name]; asg == nil && !named {
			delete(p.groups, name)
		} else if d, err := p.newDescription(ctx, name, asg); err != nil {
			p.warn(ctx, "An Auto Scaling group is left out", name, err)
			delete(p.groups, name)
		} else {
			if p.groups[name] == nil {
				p.groups[name] = &group{provider: p, name: name}
			}
			p.groups[name].latest.Store(d)
			p.groups[name].modelled = false
			states[name] = &d.state
		}
	}
	groups := slices.SortedFunc(maps.Values(p.groups), func(a, b *group) int { return strings.Compare(a.name, b.name) })
	p.checkLaunches(ctx, groups)
	p.modelGroups(ctx, groups)
	var listing []kit.Group
	for _, g := range groups {
		listing = append(listing, kit.Group{ID: g.name, Driver: g, State: states[g.name], Failure: g.failure, Launching: g.launching})
	}
	return listing, ctx.Err()
}

// describeDue returns the groups that are due to be read, with nil for those that are gone.
func (p *provider) describeDue(ctx context.Context) (groupsByName, error) {
	now := time.Now()
	all := now.Sub(p.listedAt) >= listInterval
	found := groupsByName{}
	for name := range p.groups {
		if all || p.Status(name).Changing {
			found[name] = nil
		}
	}
	if !all {
		return found, p.client.describeNamed(ctx, slices.Sorted(maps.Keys(found)), found)
	}
	if filters := p.selection.filters(); len(filters) > 0 {
		if err := p.client.describe(ctx, &autoscaling.DescribeAutoScalingGroupsInput{Filters: filters}, found); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(slices.Collect(maps.Values(found)), func(asg *types.AutoScalingGroup) bool { return asg != nil }) {
			p.Warn(ctx, "No Auto Scaling group has all the tags of --node-group-auto-discovery", "", fmt.Errorf("in %s", p.client.region))
		}
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(p.selection.named)) {
		if found[name] == nil {
			found[name] = nil // it stays listed even if it is missing
			names = append(names, name)
		}
	}
	err := p.client.describeNamed(ctx, names, found)
	if err == nil {
		p.listedAt = now
	}
	return found, err
}

var requestID = regexp.MustCompile(`RequestID: [^,]*, `)

// warn logs each problem once. It leaves out AWS's request ID, which would make each repeat look new.
func (p *provider) warn(ctx context.Context, message, group string, problems ...error) {
	for _, problem := range problems {
		if problem != nil {
			p.Warn(ctx, message, group, errors.New(requestID.ReplaceAllString(problem.Error(), "")))
		}
	}
}
