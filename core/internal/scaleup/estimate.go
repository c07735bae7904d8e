package scaleup

import (
	"cmp"
	"context"
	"slices"
	"time"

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
	nodes int
	steps []step
}

// step places the next pod of a class on the option's n-th node, or on a node that is not the option's.
type step struct {
	class     *class
	node      int
	elsewhere *simulator.Node
}

// estimate packs the classes that fit the group, largest first, onto at most limit new nodes (U3 to U5).
func (p *packing) estimate(ctx context.Context, g *candidate, classes []*class, limit int, mayOpen func(*class) bool) *option {
	defer p.snapshot.Rollback(p.snapshot.Mark())
	classes = slices.DeleteFunc(slices.Clone(classes), func(c *class) bool { return !g.fits[c].ok() })
	slices.SortStableFunc(classes, func(a, b *class) int { return cmp.Compare(g.fits[b].size, g.fits[a].size) })
	// Classes that only fill gaps go last, when there are gaps to fill.
	classes = slices.Concat(
		slices.DeleteFunc(slices.Clone(classes), func(c *class) bool { return !mayOpen(c) }),
		slices.DeleteFunc(classes, mayOpen))

	o, began := &option{group: g}, time.Now()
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
			before := p.snapshot.Mark()
			if node = p.snapshot.AddNode(ctx, &g.template.Template); p.snapshot.Place(ctx, pod, node) != nil {
				p.snapshot.Rollback(before)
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

// waste adds up the unused shares of the option's CPU, memory and GPUs.
func (o *option) waste() float64 {
	var milliCPU, memory, gpus float64
	for _, step := range o.steps {
		if requests := step.class.sample.Requests(); step.elsewhere == nil {
			milliCPU += float64(requests.MilliCPU)
			memory += float64(requests.Memory)
			gpus += o.group.fits[step.class].gpus
		}
	}
	nodes, capacity := float64(o.nodes), o.group.template.Node.Status.Capacity
	waste := 2 - milliCPU/(nodes*float64(max(capacity.Cpu().MilliValue(), 1))) - memory/(nodes*float64(max(capacity.Memory().Value(), 1)))
	if o.group.template.GPUs > 0 {
		waste += 1 - gpus/nodes
	}
	return waste
}
