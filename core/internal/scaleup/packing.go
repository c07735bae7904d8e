package scaleup

import (
	"cmp"
	"context"
	"slices"
	"time"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/limits"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup/expander"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// packing builds a plan in rounds. In each, every group estimates what it could take, the expander picks one
// of those that compete for the same pods, and that group's nodes and pods join the simulation.
type packing struct {
	*planning
	classes  []*class
	brackets []*bracket
	groups   []*candidate
	// elsewhere searches the nodes that exist, are on their way, or were planned in an earlier round.
	elsewhere *simulator.FirstFit
	result    *placements
	// ledger is nil where the cluster's limits do not apply.
	ledger *limits.Ledger
	// owner is the group of each planned node.
	owner map[*simulator.Node]*candidate
	// entangled means that a pod placed in one round can change the estimate of a class that is local.
	entangled bool
	phase     retryPhase
	// latest holds the last option of each key.
	latest  map[estimateKey]*option
	intakes map[string]*intake
	round   int
	// topologyKeys are those by which this round's pods depend on others, in order.
	topologyKeys []string
}

// candidate is a group with its part of the plan.
type candidate struct {
	*observed.Group
	template *cacontext.TemplateNodeInfo
	// size is the target before the plan.
	size int
	// room is how far the group's own bound lets it grow. It is 0 for a group that may not grow, and barred says why.
	room   int
	barred string
	// fits has an entry for each bracket, and intake follows from them.
	fits   []*fit
	intake *intake
	// undecided are the brackets that are not monotone, and that the group has not refused for good.
	undecided []*bracket
	// judgedAt holds the sum of their revisions when they were last judged, and is 0 before the first time.
	judgedAt int
	// grown means that the group has got a node since the last round began.
	grown bool
	// estimated is the option of an earlier round.
	estimated *option
	build     string

	// These are found on first use.
	probeFingerprint string
	alike            []*candidate
	nodeSize         *limits.Size

	planned int
	pods    []*simulator.Pod
	classes []simulator.Class
	probing bool
}

func (l *planning) newPacking(classes []*class, open []*simulator.Node, result *placements) *packing {
	p := &packing{planning: l, elsewhere: l.snapshot.NewFirstFit(open), result: result}
	p.owner = map[*simulator.Node]*candidate{}
	p.latest = map[estimateKey]*option{}
	p.intakes = map[string]*intake{}
	p.entangled = l.daemonsRepel ||
		slices.ContainsFunc(classes, func(c *class) bool { return simulator.HasCrossNodeAntiAffinity(c.sample.Pod) })
	for _, group := range l.Cluster.Groups {
		p.groups = append(p.groups, &candidate{Group: group, template: l.Templates[group.ID()], size: group.Target})
	}
	p.addClasses(classes)
	return p
}

// admitGroups bars the groups that may not grow, and counts each node that is registered or part of a target.
func (p *packing) admitGroups() {
	p.ledger = limits.New(p.options, p.Cluster, p.Templates, func(*observed.Node) bool { return true })
	for _, g := range p.groups {
		state := p.State.Groups[g.ID()]
		p.ledger.Add(p.ledger.TemplateSize(g.Group), state.Absent(g.Target))
		switch {
		case !state.Healthy:
			g.barred = ReasonNotReady
		case state.Backoff != nil:
			g.barred = ReasonBackoff
		case g.Target >= g.MaxSize():
			g.barred = ReasonMaxSize
		case g.template == nil:
			g.barred = ReasonNotReady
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
		return 0, ReasonMaxSize
	case p.ledger == nil:
		return room, ""
	case p.ledger.NodeRoom() == 0:
		return 0, ReasonNodeLimit
	case g.Options.ZeroOrMax && p.ledger.NodeRoom() < room:
		return 0, reasonAtomic
	}
	least := 1
	if g.Options.ZeroOrMax {
		least = room
	}
	allowed, exhausted := p.ledger.Room(p.nodeSize(g), least)
	if allowed < least {
		return 0, quotaReason(exhausted)
	}
	return min(room, allowed, p.ledger.NodeRoom()), ""
}

func (p *packing) nodeSize(g *candidate) limits.Size {
	if g.nodeSize == nil {
		g.nodeSize = new(p.ledger.TemplateSize(g.Group))
	}
	return *g.nodeSize
}

func (p *packing) exhausted() (resources []string) {
	for _, g := range p.groups {
		if _, exhausted := p.ledger.Room(p.ledger.TemplateSize(g.Group), 1); g.barred == "" {
			for _, bound := range exhausted {
				resources = append(resources, bound.Resource)
			}
		}
	}
	return resources
}

func (p *packing) remaining() []*class { return unplaced(p.classes) }

// raiseToMinimum comes first, so that pending pods use these nodes before they get their own.
func (p *packing) raiseToMinimum(ctx context.Context) {
	for _, g := range p.groups {
		if g.size < g.MinSize() {
			p.grow(ctx, g, g.MinSize()-g.size)
		}
	}
	fill(ctx, p.elsewhere, p.classes, p.record)
}

// grow adds empty nodes within the group's room. An atomic group gets all of its room.
func (p *packing) grow(ctx context.Context, g *candidate, nodes int) {
	room, _ := p.room(g)
	if !g.Options.ZeroOrMax {
		room = min(room, nodes)
	}
	for range room {
		p.adopt(g, p.snapshot.AddNode(ctx, &g.template.NodeTemplate))
	}
}

func (p *packing) run(ctx context.Context, allGroups bool) {
	began := time.Now()
	// Since an earlier run, other groups may have been held back.
	for _, b := range p.brackets {
		b.revision++
	}
	if allGroups {
		p.packSmallBatch(ctx)
	}
	goOn := func() bool { return allGroups && ctx.Err() == nil && time.Since(began) <= p.options.ScaleUp.PlanBudget }
	for len(p.remaining()) > 0 && ctx.Err() == nil {
		contests := [][]*option{p.estimateAll(ctx)}
		if allGroups {
			contests = p.contests(contests[0])
		}
		progress := false
		for i := 0; i < len(contests) && (!progress || goOn()); i++ {
			if best := p.choose(ctx, contests[i]); best != nil && p.apply(ctx, best) {
				progress = true
			}
		}
		if !progress {
			return
		}
		// The remaining pods try the room that the round has opened.
		fill(ctx, p.elsewhere, p.remaining(), p.record)
		if !goOn() {
			return
		}
	}
}

// choose puts the options to the expanders. If they keep none, those groups are out of this plan.
func (p *packing) choose(ctx context.Context, options []*option) *option {
	offers := make([]*expander.Option, len(options))
	for i, o := range options {
		offers[i] = o.offer()
	}
	if i := p.pick(ctx, offers); i >= 0 {
		return options[i]
	}
	for _, o := range options {
		o.group.barred = reasonFiltered
	}
	return nil
}

// pick returns the index of the expanders' choice, or -1.
func (p *packing) pick(ctx context.Context, offers []*expander.Option) int {
	round := expander.Round{Now: p.Cluster.Now, ClusterSize: len(p.Cluster.Nodes), Templates: p.Templates}
	return slices.Index(offers, p.expander.Choose(ctx, round, slices.Clone(offers)))
}

// limit returns how many nodes the group may get in this round.
func (p *packing) limit(g *candidate) int {
	room, _ := p.room(g)
	if most := p.options.ScaleUp.MaxNodesPerEstimate; most > 0 && !g.Options.ZeroOrMax {
		return max(min(room, most-g.planned), 0)
	}
	return room
}

// estimateAll returns one round's options. What is estimated within the budget is used.
func (p *packing) estimateAll(ctx context.Context) []*option {
	began := time.Now()
	var options []*option
	for _, g := range p.judgeUsable(ctx) {
		if len(options) > 0 && time.Since(began) > p.options.ScaleUp.RoundBudget {
			break
		}
		if o := p.optionOf(ctx, g); o != nil && o.nodes > 0 {
			options = append(options, o)
		}
	}
	return options
}

// apply makes an option part of the plan. A pod that a sharing group's node refuses stays for the next round.
func (p *packing) apply(ctx context.Context, o *option) (progress bool) {
	nodes := map[int]*simulator.Node{}
	for _, step := range o.steps {
		node, pod := cmp.Or(step.elsewhere, nodes[step.node]), step.class.pods[0]
		if node == nil {
			node = p.open(ctx, o.sharers, pod)
			nodes[step.node] = node
		} else if p.snapshot.Place(ctx, pod, node) != nil {
			node = nil
		}
		if node != nil {
			p.record(step.class, node)
			step.class.pods = step.class.pods[1:]
			progress = true
		}
	}
	if progress && o.group.Options.ZeroOrMax {
		p.grow(ctx, o.group, 0)
	}
	return progress
}

// open plans a node for the pod, in the smallest of the groups whose node takes it.
func (p *packing) open(ctx context.Context, groups []*candidate, pod *simulator.Pod) *simulator.Node {
	slices.SortStableFunc(groups, func(a, b *candidate) int { return cmp.Compare(a.size+a.planned, b.size+b.planned) })
	for _, g := range groups {
		if p.limit(g) == 0 {
			continue
		}
		if node := p.onFreshNode(ctx, pod, &g.template.NodeTemplate); node != nil {
			p.adopt(g, node)
			return node
		}
	}
	return nil
}

// adopt makes a simulated node part of the plan.
func (p *packing) adopt(g *candidate, node *simulator.Node) {
	p.elsewhere.Add(node)
	p.owner[node] = g
	p.result.simulated[node.Name()] = g.ID()
	p.count(g)
	g.grown = true
}

func (p *packing) count(g *candidate) {
	g.planned++
	if p.ledger != nil {
		p.ledger.Add(p.nodeSize(g), 1)
	}
}

// record notes where the next pod of a class went.
func (p *packing) record(c *class, node *simulator.Node) {
	p.result.add(c.pods[0], node)
	if g := p.owner[node]; g != nil {
		g.pods = append(g.pods, c.pods[0])
		g.classes = append(g.classes, c.key)
	}
}
