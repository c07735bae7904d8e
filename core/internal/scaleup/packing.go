package scaleup

import (
	"context"
	"slices"
	"strings"
	"time"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/limits"
	"k8s.io/autoscaler/cluster-autoscaler/internal/observed"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// packing builds a plan in rounds. In each, every group estimates what it could take, the expander picks one,
// and that group's nodes and pods join the simulation.
type packing struct {
	*Loop
	classes []*class
	groups  []*candidate
	// elsewhere searches the nodes that exist, are on their way, or were planned in an earlier round.
	elsewhere *simulator.FirstFit
	result    *seating
	// ledger is nil where the cluster's limits do not apply.
	ledger *limits.Ledger
	// owner is the group of each planned node.
	owner map[*simulator.Node]*candidate
}

// candidate is a group with its part of the plan.
type candidate struct {
	*observed.Group
	template *cacontext.TemplateNodeInfo
	// room is how far the group's own bound lets it grow. It is 0 for a group that may not grow, and barred says why.
	room   int
	barred string
	fits   map[*class]fit

	planned int
	pods    []*simulator.Pod
	classes []simulator.Class
	probing bool
}

func (l *Loop) newPacking(classes []*class, open []*simulator.Node, result *seating) *packing {
	p := &packing{Loop: l, classes: classes, elsewhere: l.snapshot.NewFirstFit(open), result: result, owner: map[*simulator.Node]*candidate{}}
	for _, group := range l.Cluster.Groups {
		p.groups = append(p.groups, &candidate{Group: group, template: l.Templates[group.ID()], fits: map[*class]fit{}})
	}
	return p
}

// admitGroups applies rule U2, and opens the ledger with every node that is registered or part of a target.
func (p *packing) admitGroups() {
	p.ledger = limits.New(p.options, p.Cluster, p.Templates, func(*observed.Node) bool { return true })
	for _, g := range p.groups {
		state := p.State.Groups[g.ID()]
		p.ledger.Add(p.ledger.TemplateSize(g.Group), max(g.Target-(state.Registered()-state.BeingDeleted), state.Upcoming))
		switch {
		case !state.Healthy:
			g.barred = reasonNotReady
		case state.Backoff != nil:
			g.barred = reasonBackoff
		case g.Target >= g.MaxSize():
			g.barred = reasonMaxSize
		case g.template == nil:
			g.barred = reasonNotReady
		default:
			g.room = g.MaxSize() - g.Target
		}
	}
}

// room returns how many more nodes the group may get, or why none.
func (p *packing) room(g *candidate) (int, string) {
	room := g.room - g.planned
	switch {
	case g.barred != "":
		return 0, g.barred
	case room <= 0:
		return 0, reasonMaxSize
	case p.ledger == nil:
		return room, ""
	case p.ledger.NodeRoom() == 0:
		return 0, ReasonNodeLimit
	}
	allowed, exhausted := p.ledger.Room(p.ledger.TemplateSize(g.Group))
	if allowed == 0 {
		return 0, reasonQuota + strings.Join(exhausted, ", ")
	}
	return min(room, allowed, p.ledger.NodeRoom()), ""
}

func (p *packing) exhausted() (resources []string) {
	for _, g := range p.groups {
		if _, exhausted := p.ledger.Room(p.ledger.TemplateSize(g.Group)); g.barred == "" {
			resources = append(resources, exhausted...)
		}
	}
	return resources
}

func (p *packing) remaining() []*class {
	return slices.DeleteFunc(slices.Clone(p.classes), func(c *class) bool { return len(c.pods) == 0 })
}

func (p *packing) run(ctx context.Context, allGroups bool) {
	began := time.Now()
	for len(p.remaining()) > 0 && ctx.Err() == nil {
		best := p.expander.choose(p.estimateAll(ctx))
		if best == nil {
			return
		}
		p.commit(ctx, best)
		if !allGroups || time.Since(began) > p.options.ScaleUp.PlanBudget {
			return
		}
	}
}

// estimateAll returns one round's options. What is estimated within the budget is used (U5).
func (p *packing) estimateAll(ctx context.Context) []*option {
	began, classes := time.Now(), p.remaining()
	limit := map[*candidate]int{}
	for _, g := range p.groups {
		room, _ := p.room(g)
		if most := p.options.ScaleUp.MaxNodesPerEstimate; most > 0 {
			room = min(room, most-g.planned)
		}
		if room > 0 {
			limit[g] = room
			p.judge(ctx, g, classes)
		}
	}
	needsNoGPU := map[*class]bool{}
	for g := range limit {
		for _, c := range classes {
			needsNoGPU[c] = needsNoGPU[c] || g.template.GPUs == 0 && g.fits[c].ok()
		}
	}
	var options []*option
	for _, g := range p.groups {
		if limit[g] == 0 || len(options) > 0 && time.Since(began) > p.options.ScaleUp.RoundBudget {
			continue
		}
		// Waste is a share, so enough CPU pods beside a few GPU pods would make GPU nodes look thrifty.
		mayOpen := func(c *class) bool { return !p.expander.sparesGPUs || g.template.GPUs == 0 || !needsNoGPU[c] }
		if o := p.estimate(ctx, g, classes, limit[g], mayOpen); o.nodes > 0 {
			options = append(options, o)
		}
	}
	return options
}

// commit makes an option part of the plan, then lets the remaining pods try the room that this has opened.
func (p *packing) commit(ctx context.Context, o *option) {
	g := o.group
	var nodes []*simulator.Node
	for _, step := range o.steps {
		node := step.elsewhere
		if node == nil && step.node == len(nodes) {
			nodes = append(nodes, p.addNode(ctx, g))
		}
		if node == nil {
			node = nodes[step.node]
		}
		// The estimate made the same moves from the same state, so a refusal would take a plugin that wavers.
		if p.snapshot.Place(ctx, step.class.pods[0], node) == nil {
			p.record(step.class, node)
		}
		step.class.pods = step.class.pods[1:]
	}
	fill(ctx, p.elsewhere, p.remaining(), p.record)
}

func (p *packing) addNode(ctx context.Context, g *candidate) *simulator.Node {
	node := p.snapshot.AddNode(ctx, &g.template.Template)
	p.elsewhere.Add(node)
	p.owner[node], p.result.simulated[node.Name()] = g, g.ID()
	p.count(g)
	return node
}

func (p *packing) count(g *candidate) {
	g.planned++
	if p.ledger != nil {
		p.ledger.Add(p.ledger.TemplateSize(g.Group), 1)
	}
}

// record notes where the next pod of a class went.
func (p *packing) record(c *class, node *simulator.Node) {
	p.result.add(c.pods[0], node)
	if g := p.owner[node]; g != nil {
		g.pods, g.classes = append(g.pods, c.pods[0]), append(g.classes, c.key)
	}
}

func (p *packing) unhelped() []Unhelped {
	var result []Unhelped
	for _, c := range p.remaining() {
		entry := Unhelped{Pods: c.pods}
		for _, g := range p.groups {
			reasons := g.fits[c].refusal
			if _, why := p.room(g); why != "" {
				reasons = []string{why}
			}
			entry.Verdicts = append(entry.Verdicts, Verdict{Group: g.Group, Reasons: reasons})
		}
		// A group without a reason will take the pods in a later loop.
		if !slices.ContainsFunc(entry.Verdicts, func(v Verdict) bool { return len(v.Reasons) == 0 }) {
			result = append(result, entry)
		}
	}
	return result
}
