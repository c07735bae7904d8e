package scaleup

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup/expander"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// option is what one group could do for the remaining pods.
type option struct {
	group *candidate
	// sharers are the group and those that it shares the nodes with.
	sharers []*candidate
	nodes   int
	steps   []step
	// pods are those that the steps place on the option's nodes.
	pods    []expander.Pod
	offered *expander.Option

	// limit and work are what the estimate was made from.
	limit int
	work  []work
}

// estimateKey is equal for groups that make the same of the same work.
type estimateKey struct {
	build string
	// domains has the nodes' values of the topology keys, and is empty for work to which those do not matter.
	domains string
}

// optionOf makes no estimate that an earlier round, or a group with the same nodes under other labels, has made.
// It returns nil if the group takes no pod.
func (p *packing) optionOf(ctx context.Context, g *candidate) *option {
	todo := p.workOf(g)
	if len(todo) == 0 {
		return nil
	}
	sharers := p.sharers(g, func(other *candidate) bool {
		return other.intake == g.intake || !slices.ContainsFunc(todo, func(w work) bool { return !other.fitOf(w.class).ok() })
	})
	limit := p.sharedLimit(sharers)
	if last := g.estimated; last.answers(todo, limit) && slices.Equal(last.sharers, sharers) {
		return last
	}
	o := &option{group: g, sharers: sharers, limit: limit, work: todo}
	key, shared := p.estimateKeyOf(g)
	if twin := p.latest[key]; shared && twin.answers(todo, limit) {
		o.nodes = twin.nodes
		o.steps = twin.steps
		o.pods = twin.pods
		if !isSameList(twin.work, todo) {
			o.listPods() // a pod's share of the GPUs can depend on labels
		}
	} else {
		p.estimate(ctx, o)
	}
	g.estimated = o
	if shared {
		p.latest[key] = o
	}
	return o
}

// estimateKeyOf returns false if the group's estimate may depend on any of its labels.
func (p *packing) estimateKeyOf(g *candidate) (estimateKey, bool) {
	if g.build == "" {
		g.build = g.template.CapacityKey()
	}
	key := estimateKey{build: g.build}
	switch g.intake.reach {
	case anywhere:
		return key, false
	case domains:
		for _, label := range p.topologyKeys {
			value, has := g.template.Node.Labels[label]
			if label == corev1.LabelHostname || slices.Contains(g.template.OwnLabels, label) {
				key.domains += label + " of its own,"
			} else if has {
				key.domains += label + "=" + value + ","
			}
		}
	case ownNode:
	}
	return key, true
}

// answers reports whether an estimate, which may be nil, holds for this work on the same build of node.
func (o *option) answers(todo []work, limit int) bool {
	return o != nil && (o.limit == limit || o.nodes < min(o.limit, limit)) && (isSameList(o.work, todo) || slices.Equal(o.work, todo))
}

func isSameList(a, b []work) bool { return len(a) > 0 && len(a) == len(b) && &a[0] == &b[0] }

// step places the next pod of a class on the option's n-th node, or on a node that is not the option's.
type step struct {
	class     *class
	node      int
	elsewhere *simulator.Node
}

// estimate packs the classes that fit the group, largest first, onto new nodes.
func (p *packing) estimate(ctx context.Context, o *option) {
	defer p.snapshot.Rollback(p.snapshot.Mark())
	defer p.metrics.Time("scaleUp:estimate")()
	g, began := o.group, time.Now()
	p.observeVariety(o)
	own, index := p.snapshot.NewFirstFit(nil), map[*simulator.Node]int{}
	place := func(w work, pod *simulator.Pod) bool {
		c := w.class
		node := own.Place(ctx, pod, c.key)
		if node == nil && !c.key.Monotone() && o.nodes > 0 {
			// The pods placed so far may have made room for this one in another domain.
			if other := p.elsewhere.Place(ctx, pod, c.key); other != nil {
				o.steps = append(o.steps, step{class: c, elsewhere: other})
				return true
			}
		}
		if node == nil {
			budget := p.options.ScaleUp.EstimateBudget
			if o.nodes == o.limit || !w.mayOpen || o.nodes > 0 && budget > 0 && time.Since(began) > budget {
				return false
			}
			node = p.onFreshNode(ctx, pod, &g.template.NodeTemplate)
			if node == nil {
				return false
			}
			own.Add(node)
			index[node] = o.nodes
			o.nodes++
		}
		o.steps = append(o.steps, step{class: c, node: index[node]})
		return true
	}
	// Classes that only fill gaps go last, when there are gaps to fill.
	for _, opens := range []bool{true, false} {
		for _, w := range o.work {
			for i := 0; w.mayOpen == opens && i < w.waiting && place(w, w.pods[i]); {
				i++
			}
		}
	}
	o.listPods()
}

// onFreshNode adds a node with the pod on it. If the pod does not fit, it changes nothing and returns nil.
func (p *Planner) onFreshNode(ctx context.Context, pod *simulator.Pod, template *simulator.NodeTemplate) *simulator.Node {
	before := p.snapshot.Mark()
	node := p.snapshot.AddNode(ctx, template)
	if p.snapshot.Place(ctx, pod, node) != nil {
		p.snapshot.Rollback(before)
		return nil
	}
	return node
}

func (o *option) listPods() {
	taken := map[*class]int{}
	o.pods = make([]expander.Pod, 0, len(o.steps))
	for _, step := range o.steps {
		if c := step.class; step.elsewhere == nil {
			o.pods = append(o.pods, expander.Pod{Pod: c.pods[taken[c]], Class: c.key, GPUShare: o.group.fitOf(c).gpus})
		}
		taken[step.class]++
	}
}

// offer is the option as expanders see it.
func (o *option) offer() *expander.Option {
	if g := o.group; o.offered == nil {
		o.offered = &expander.Option{GroupID: g.ID(), Template: g.template, Nodes: o.nodes, Pods: o.pods}
		if g.Options.ZeroOrMax {
			o.offered.Nodes = g.room - g.planned
		}
	}
	return o.offered
}

func (p *packing) observeVariety(o *option) {
	namespaces := sets.New[string]()
	for _, w := range o.work {
		namespaces.Insert(w.sample.Namespace)
	}
	p.metrics.ObserveVariety(o.group.template.Node, len(o.work), namespaces.Len())
}
