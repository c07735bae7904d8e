package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/core/dump"
)

// largestTarget is far beyond any cluster. Each missing node is simulated, so a typo must not be believed.
const largestTarget = 100_000

// provider repeats what another has said.
type provider struct {
	saved   dump.Cloud
	groups  []cloudprovider.NodeGroup
	byNode  map[string]cloudprovider.NodeGroup
	leaving sets.Set[string]
}

type group struct{ saved *dump.Group }

func newProvider(saved dump.Cloud) (*provider, error) {
	p := &provider{saved: saved, byNode: map[string]cloudprovider.NodeGroup{}, leaving: sets.New(saved.Leaving...)}
	ids := sets.New("")
	for _, g := range saved.Groups {
		switch {
		case g == nil || ids.Has(g.ID):
			return nil, errors.New("each group needs an id of its own")
		case g.Target < 0 || g.Target > largestTarget:
			return nil, fmt.Errorf("the target of group %s is not between 0 and %d", g.Name, largestTarget)
		}
		ids.Insert(g.ID)
		nodeGroup := &group{g}
		p.groups = append(p.groups, nodeGroup)
		for _, name := range g.Nodes {
			p.byNode[name] = nodeGroup
		}
	}
	return p, nil
}

func (p *provider) Name() string                          { return "plan" }
func (p *provider) Refresh(context.Context) error         { return nil }
func (p *provider) GPULabel() string                      { return p.saved.GPULabel }
func (p *provider) BalancingIgnoredLabels() []string      { return p.saved.IgnoredLabels }
func (p *provider) NodeGroups() []cloudprovider.NodeGroup { return slices.Clone(p.groups) }

func (p *provider) NodeGroupForNode(_ context.Context, node *corev1.Node) (cloudprovider.NodeGroup, error) {
	return p.byNode[node.Name], nil
}

func (p *provider) HasInstance(_ context.Context, node *corev1.Node) (bool, error) {
	return !p.leaving.Has(node.Name), nil
}

var errOffline = errors.New("an offline plan changes nothing")

func (g *group) ID() string                                        { return g.saved.ID }
func (g *group) Name() string                                      { return g.saved.Name }
func (g *group) MinSize() int                                      { return g.saved.Min }
func (g *group) MaxSize() int                                      { return g.saved.Max }
func (g *group) IncreaseSize(context.Context, int) error           { return errOffline }
func (g *group) DecreaseTargetSize(context.Context, int) error     { return errOffline }
func (g *group) DeleteNodes(context.Context, []*corev1.Node) error { return errOffline }

func (g *group) TargetSize(context.Context) (int, error) {
	if g.saved.Error != "" {
		return g.saved.Target, errors.New(g.saved.Error)
	}
	return g.saved.Target, nil
}

func (g *group) Instances(context.Context) (instances []cloudprovider.Instance, _ error) {
	for _, m := range g.saved.Instances {
		instance := cloudprovider.Instance{ID: m.ID, Placeholder: m.Placeholder, Failure: (*cloudprovider.Failure)(m.Failure)}
		if m.Creating {
			instance.State = cloudprovider.InstanceCreating
		} else if m.Deleting {
			instance.State = cloudprovider.InstanceDeleting
		}
		instances = append(instances, instance)
	}
	return instances, nil
}

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	d := g.saved.Template
	if d == nil {
		return nil, cloudprovider.ErrNoTemplate
	} else if slices.Contains(d.Slices, nil) || slices.Contains(d.StaticPods, nil) {
		return nil, errors.New("the snapshot's template has an empty entry")
	}
	return &cloudprovider.Template{
		Node: d.Node, Slices: d.Slices, StaticPods: d.StaticPods, CSIDrivers: d.CSIDrivers, Borrowed: cloudprovider.Borrowed(d.Borrowed),
		PassingTaints: d.PassingTaints, HarmlessTaints: d.HarmlessTaints, HourlyPrice: d.HourlyPrice,
	}, nil
}

func (g *group) Options(_ context.Context, options config.Group) (config.Group, error) {
	if own := g.saved.Options; own != nil {
		options.UtilizationThreshold = own.UtilizationThreshold
		options.GPUUtilizationThreshold = own.GPUUtilizationThreshold
		options.IgnoreDaemonSets = own.IgnoreDaemonSets
		options.StartupTime = own.StartupTime.Duration
		options.ZeroOrMax = own.ZeroOrMax
	}
	return options, nil
}
