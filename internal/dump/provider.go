package dump

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// largestTarget is far beyond any cluster. Each missing node is simulated, so a typo must not be believed.
const largestTarget = 100_000

// provider repeats what another has said.
type provider struct {
	cloud
	byNode  map[string]*group
	leaving sets.Set[string]
}

func newProvider(c cloud) (*provider, error) {
	p, ids := &provider{cloud: c, byNode: map[string]*group{}, leaving: sets.New(c.Leaving...)}, sets.New("")
	for _, g := range c.Groups {
		switch {
		case g == nil || ids.Has(g.Key):
			return nil, errors.New("each group needs an id of its own")
		case g.Target < 0 || g.Target > largestTarget:
			return nil, fmt.Errorf("the target of group %s is not between 0 and %d", g.Called, largestTarget)
		}
		ids.Insert(g.Key)
		for _, name := range g.Nodes {
			p.byNode[name] = g
		}
	}
	return p, nil
}

func (p *provider) Name() string                     { return "plan" }
func (p *provider) Refresh(context.Context) error    { return nil }
func (p *provider) GPULabel() string                 { return p.GPULabelKey }
func (p *provider) BalancingIgnoredLabels() []string { return p.IgnoredLabels }

func (p *provider) NodeGroups() (groups []cloudprovider.NodeGroup) {
	for _, g := range p.Groups {
		groups = append(groups, g)
	}
	return groups
}

func (p *provider) NodeGroupForNode(_ context.Context, node *corev1.Node) (cloudprovider.NodeGroup, error) {
	if g := p.byNode[node.Name]; g != nil {
		return g, nil
	}
	return nil, nil
}

func (p *provider) HasInstance(_ context.Context, node *corev1.Node) (bool, error) {
	return !p.leaving.Has(node.Name), nil
}

var errOffline = errors.New("an offline plan changes nothing")

func (g *group) ID() string                                        { return g.Key }
func (g *group) Name() string                                      { return g.Called }
func (g *group) MinSize() int                                      { return g.Min }
func (g *group) MaxSize() int                                      { return g.Max }
func (g *group) IncreaseSize(context.Context, int) error           { return errOffline }
func (g *group) DecreaseTargetSize(context.Context, int) error     { return errOffline }
func (g *group) DeleteNodes(context.Context, []*corev1.Node) error { return errOffline }

func (g *group) TargetSize(context.Context) (int, error) {
	if g.Error != "" {
		return g.Target, errors.New(g.Error)
	}
	return g.Target, nil
}

func (g *group) Instances(context.Context) (instances []cloudprovider.Instance, _ error) {
	for _, m := range g.Machines {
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
	d := g.Declared
	if d == nil {
		return nil, cloudprovider.ErrNoTemplate
	} else if slices.Contains(d.Slices, nil) || slices.Contains(d.StaticPods, nil) {
		return nil, errors.New("the snapshot's template has an empty entry")
	}
	return &cloudprovider.Template{
		Node: d.Node, Slices: d.Slices, StaticPods: d.StaticPods, CSIDrivers: d.CSIDrivers, Borrowed: cloudprovider.Borrowed(d.Borrowed),
		PassingTaints: d.PassingTaints, HarmlessTaints: d.HarmlessTaints,
	}, nil
}

func (g *group) Options(_ context.Context, options config.Group) (config.Group, error) {
	if own := g.Own; own != nil {
		options.UtilizationThreshold, options.GPUUtilizationThreshold = own.UtilizationThreshold, own.GPUUtilizationThreshold
		options.IgnoreDaemonSets, options.StartupTime, options.ZeroOrMax = own.IgnoreDaemonSets, own.StartupTime.Duration, own.ZeroOrMax
	}
	return options, nil
}
