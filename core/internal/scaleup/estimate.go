package scaleup

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/expander"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/utilization"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// fit is the verdict of a group's empty node on a class.
type fit struct {
	judged  bool
	refusal []string
	// gpus is the share of the node's GPUs that one pod takes, and size adds its shares of CPU and memory.
	gpus, size float64
}

func (f fit) ok() bool { return f.judged && len(f.refusal) == 0 }

// judge tries each class on a fresh node of the group. A monotone class is tried once per plan.
func (p *packing) judge(ctx context.Context, g *candidate, classes []*class) {
	defer p.snapshot.Rollback(p.snapshot.Mark())
	var node *simulator.Node
	for _, c := range classes {
		if g.fits[c].judged && c.key.Monotone() {
			continue
		}
		if reason := p.stopped(g.Group, c.key); reason != "" {
			g.fits[c] = fit{judged: true, refusal: []string{reason}}
			continue
		}
		if node == nil {
			node = p.snapshot.AddNode(ctx, &g.template.Template)
		}
		g.fits[c] = p.try(ctx, c.pods[0], node)
	}
}

func (p *Planner) try(ctx context.Context, pod *simulator.Pod, node *simulator.Node) fit {
	defer p.snapshot.Rollback(p.snapshot.Mark())
	if refusal := p.snapshot.Place(ctx, pod, node); refusal != nil {
		return fit{judged: true, refusal: refusal.Reasons}
	}
	// A node without CPU or memory cannot be measured, and then any order of pods will do.
	u, _ := utilization.Meter{Snapshot: p.snapshot, GPUs: p.options.GPUDrivers}.Measure(node, []*simulator.Pod{pod}, nil)
	return fit{judged: true, gpus: u.GPU, size: u.CPU + u.Memory + u.GPU + u.Devices}
}

// option is what one group could do for the remaining pods.
type option struct {
	group *candidate
	// sharers are the group and those that it shares the nodes with.
	sharers []*candidate
	nodes   int
	steps   []step
}

// step places the next pod of a class on the option's n-th node, or on a node that is not the option's.
type step struct {
	class     *class
	node      int
	elsewhere *simulator.Node
}

// estimate packs the classes that fit the group, largest first, onto new nodes (U3 to U5).
func (p *packing) estimate(ctx context.Context, g *candidate, classes []*class, mayOpen func(*class) bool) *option {
	defer p.snapshot.Rollback(p.snapshot.Mark())
	classes = slices.DeleteFunc(slices.Clone(classes), func(c *class) bool { return !g.fits[c].ok() })
	if len(classes) == 0 {
		return &option{}
	}
	defer p.metrics.Time("scaleUp:estimate")()
	p.observeVariety(g, classes)
	slices.SortStableFunc(classes, func(a, b *class) int { return cmp.Compare(g.fits[b].size, g.fits[a].size) })
	// Classes that only fill gaps go last, when there are gaps to fill.
	classes = slices.Concat(
		slices.DeleteFunc(slices.Clone(classes), func(c *class) bool { return !mayOpen(c) }),
		slices.DeleteFunc(classes, mayOpen))

	o, began := &option{group: g, sharers: p.sharers(g, classes)}, time.Now()
	limit := p.sharedLimit(o.sharers)
	own, index := p.snapshot.NewFirstFit(nil), map[*simulator.Node]int{}
	place := func(c *class, pod *simulator.Pod) bool {
		node := own.Place(ctx, pod, c.key)
		if node == nil && !c.key.Monotone() && o.nodes > 0 {
			// The pods placed so far may have made room for this one in another domain (U4).
			if other := p.elsewhere.Place(ctx, pod, c.key); other != nil {
				o.steps = append(o.steps, step{class: c, elsewhere: other})
				return true
			}
		}
		if node == nil {
			budget := p.options.ScaleUp.EstimateBudget
			if o.nodes == limit || !mayOpen(c) || o.nodes > 0 && budget > 0 && time.Since(began) > budget {
				return false
			}
			if node = p.onFreshNode(ctx, pod, &g.template.Template); node == nil {
				return false
			}
			own.Add(node)
			index[node], o.nodes = o.nodes, o.nodes+1
		}
		o.steps = append(o.steps, step{class: c, node: index[node]})
		return true
	}
	for _, c := range classes {
		for _, pod := range c.pods {
			if !place(c, pod) {
				break
			}
		}
	}
	return o
}

// onFreshNode adds a node with the pod on it. If the pod does not fit, it changes nothing and returns nil.
func (p *Planner) onFreshNode(ctx context.Context, pod *simulator.Pod, template *simulator.Template) *simulator.Node {
	before := p.snapshot.Mark()
	node := p.snapshot.AddNode(ctx, template)
	if p.snapshot.Place(ctx, pod, node) != nil {
		p.snapshot.Rollback(before)
		return nil
	}
	return node
}

// offer is the option as expanders see it.
func (o *option) offer() *expander.Option {
	g := o.group
	offer := &expander.Option{GroupID: g.ID(), Template: g.template, Nodes: o.nodes}
	if g.Options.ZeroOrMax {
		offer.Nodes = g.room - g.planned
	}
	taken := map[*class]int{}
	for _, step := range o.steps {
		if step.elsewhere == nil {
			offer.Pods = append(offer.Pods, expander.Pod{Pod: step.class.pods[taken[step.class]], Class: step.class.key, GPUShare: g.fits[step.class].gpus})
		}
		taken[step.class]++
	}
	return offer
}

func (p *packing) observeVariety(g *candidate, classes []*class) {
	namespaces := sets.New[string]()
	for _, c := range classes {
		namespaces.Insert(c.sample.Namespace)
	}
	p.metrics.ObserveVariety(g.template.Node, len(classes), namespaces.Len())
}
