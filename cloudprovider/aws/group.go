package aws

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"k8s.io/apimachinery/pkg/labels"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// group is the kit's driver for one Auto Scaling group.
type group struct {
	provider *provider
	name     string
	template atomic.Pointer[cloudprovider.Template]
	// latest is from a listing or from Read, and read is from Read alone, as the write that follows needs it.
	latest, read atomic.Pointer[description]

	// Only the listing uses these.
	modelled bool
	shortfall
}

var _ kit.Sized = (*group)(nil)

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	return g.template.Load(), nil
}

func (g *group) Options(_ context.Context, defaults config.Group) (config.Group, error) {
	return g.latest.Load().tags.options.Overlay(defaults), nil
}

func (g *group) Read(ctx context.Context) (kit.State, error) {
	found := groupsByName{}
	if err := g.provider.client.describeNamed(ctx, []string{g.name}, found); err != nil {
		return kit.State{}, err
	} else if found[g.name] == nil {
		return kit.State{}, errMissing
	}
	d, err := g.provider.newDescription(ctx, g.name, found[g.name])
	if err != nil {
		return kit.State{}, err
	}
	g.latest.Store(d)
	g.read.Store(d)
	return d.state, nil
}

func (g *group) SetSize(ctx context.Context, change kit.Resize) (kit.Operation, error) {
	d := g.read.Load()
	withdrawal := change.To < change.From
	if withdrawal {
		if err := g.checkWithdrawal(ctx, d); err != nil {
			return nil, kit.Refused(err)
		}
	}
	err := g.setDesired(ctx, max(d.units+(change.To-len(d.weights))*d.step, int(*d.asg.MinSize)))
	if withdrawal && err == nil {
		g.coverLateInstances(10 * time.Second)
	} else if withdrawal && !isRefusal(err) { // it may land late
		g.coverLateInstances(2 * time.Minute)
	}
	return nil, markRefusal(err)
}

func (g *group) setDesired(ctx context.Context, units int) error {
	_, err := g.provider.client.scaling.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: &g.name, DesiredCapacity: new(int32(units)), HonorCooldown: new(false),
	}, resendOnlyIfBusy)
	return err
}

func (g *group) DeleteMachines(ctx context.Context, request kit.Deletion) (kit.Operation, error) {
	d := g.read.Load()
	id := request.Machines[0].Key
	// A weighted instance can be larger than the capacity that it fills, which then has no room to drop by its weight.
	if weight := d.weights[id]; weight > 1 && !request.KeepSize && int(*d.asg.DesiredCapacity-*d.asg.MinSize) < weight {
		if err := g.setDesired(ctx, min(d.units, int(*d.asg.MaxSize))); err != nil {
			return nil, kit.Refused(err)
		}
	}
	_, err := g.provider.client.scaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &id, ShouldDecrementDesiredCapacity: new(!request.KeepSize),
	}, resendOnlyIfBusy)
	if errorCode(err) == "ValidationError" && strings.Contains(err.Error(), "No managed instance found") {
		return nil, kit.ErrGone
	}
	return nil, markRefusal(err)
}

// CheckRemoval refuses removals after which AWS would rebalance the zones, since that ends an instance undrained.
// Drains finish in any order or fail, so what is left of each zone is compared with the others as they are now.
// A small zone that loses nothing is no obstacle: it has no capacity, or is being rebalanced already.
func (g *group) CheckRemoval(now kit.State, going []kit.Machine) error {
	d := g.latest.Load()
	if err := cmp.Or(d.tags.options.Err, g.checkUnregistered(going)); err != nil {
		return err
	}
	if len(d.zones) < 2 || !d.exposed || d.isSuspended("AZRebalance") || d.isSuspended("Launch") {
		return nil
	}
	deleted, removed, immediate := map[string]int{}, map[string]int{}, map[string]int{}
	for i := range now.Machines {
		if m := &now.Machines[i]; m.State == cloudprovider.InstanceDeleting {
			deleted[m.Zone] += d.weights[m.Key] // zero once AWS shows the deletion
		}
	}
	for _, m := range going {
		removed[m.Zone] += d.weights[m.Key]
		if m.Node == nil { // it needs no drain, so it goes with the rest
			immediate[m.Zone] += d.weights[m.Key]
		}
	}
	names := slices.Sorted(maps.Keys(d.zones))
	for _, name := range names {
		left := d.zones[name].units - deleted[name] - removed[name]
		for _, other := range names {
			size := d.zones[other].units - deleted[other] - immediate[other]
			if removed[name] > 0 && other != name && size-d.zones[other].lightest > left {
				return fmt.Errorf("%s would have a capacity of %d against %d in %s, and AWS would end a node undrained to rebalance them: "+
					"suspend the group's AZRebalance process, or use a group for each zone", name, left, size, other)
			}
		}
	}
	return nil
}

// checkUnregistered spares an instance that may be a Node without a provider ID. Such a Node is often named after
// its address, which upstream's permissions do not let us look up.
func (g *group) checkUnregistered(going []kit.Machine) error {
	i := slices.IndexFunc(going, func(m kit.Machine) bool { return m.Node == nil })
	if i < 0 {
		return nil
	}
	nodes, err := g.provider.nodes.List(labels.Everything())
	for _, node := range nodes {
		if node.Spec.ProviderID == "" && strings.HasPrefix(node.Name, "ip-") {
			return fmt.Errorf("instance %s may be node %s, which has no provider ID", going[i].Key, node.Name)
		}
	}
	return err
}
