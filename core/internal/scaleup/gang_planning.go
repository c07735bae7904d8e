package scaleup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// gangPlanning is the part of a plan's making that only gangs need.
type gangPlanning struct {
	// queue has the gangs to look at, by priority and then by age.
	queue []*Gang
	// candidateNodes has the ready ones first.
	candidateNodes  []candidateNode
	candidateNodeOf map[*simulator.Node]candidateNode
	capacities      map[capacityKey]capacity
}

// candidateNode is a node that a gang may count on.
type candidateNode struct {
	*simulator.Node
	group string
	ready bool
	// labels are those that it really has. They are nil until it has registered.
	labels map[string]string
}

func (l *planning) beginGangs() {
	now := l.Cluster.Now
	maps.DeleteFunc(l.slowGangs, func(_ string, b clusterstate.Backoff) bool { return b.Forgotten(l.options.Health.Backoff, now) })
	for _, gang := range l.Gangs {
		if slow := l.slowGangs[gang.ID]; slow.Active(now) {
			gang.SetAsideUntil = slow.Until()
			continue
		}
		l.classifyPart(&gang.Part)
		l.queue = append(l.queue, gang)
	}
	if len(l.queue) == 0 {
		return
	}
	slices.SortStableFunc(l.queue, func(a, b *Gang) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), a.Created.Compare(b.Created))
	})
	l.capacities = map[capacityKey]capacity{}
	l.candidateNodeOf = map[*simulator.Node]candidateNode{}
	for _, ready := range []bool{true, false} {
		for _, node := range l.Cluster.Nodes {
			usable := !node.Removing && !node.Leaving && (node.State == observed.Ready || node.State == observed.NotStarted)
			if !usable || node.Steady() != ready {
				continue
			}
			n := candidateNode{Node: node.Sim, ready: ready, labels: node.Labels}
			if node.Group != nil {
				n.group = node.Group.ID()
			}
			l.addCandidateNode(n)
		}
	}
	for _, group := range l.Cluster.Groups {
		for _, node := range l.upcoming[group.ID()] {
			l.addCandidateNode(candidateNode{Node: node, group: group.ID()})
		}
	}
}

func (l *planning) classifyPart(part *Part) {
	part.classes = l.classify(part.Pods)
	// The largest has the fewest domains to choose from.
	slices.SortStableFunc(part.Parts, func(a, b *Part) int { return cmp.Compare(len(b.AllPods()), len(a.AllPods())) })
	for _, inner := range part.Parts {
		l.classifyPart(inner)
	}
}

func (l *planning) addCandidateNode(n candidateNode) {
	l.candidateNodes = append(l.candidateNodes, n)
	l.candidateNodeOf[n.Node] = n
}

// preferred leaves the nodes that others wait for to the last.
func (l *planning) preferred(gang *Gang, without []string) []candidateNode {
	first := make([]candidateNode, 0, len(l.candidateNodes))
	var last []candidateNode
	for _, n := range l.candidateNodes {
		switch {
		case slices.Contains(without, n.group):
		case n.ready || slices.Contains(gang.Own, n.group):
			first = append(first, n)
		default:
			last = append(last, n)
		}
	}
	return append(first, last...)
}

// placeHeld places the gangs that have been promised room, in order, so that the first gets the first nodes to arrive.
func (l *planning) placeHeld(ctx context.Context) {
	for _, need := range []Need{Booked, Awaiting} {
		for _, gang := range l.queue {
			if gang.Need == need && !l.placeAll(ctx, gang) {
				l.placeSome(ctx, gang)
			}
		}
	}
}

// placeAll places all of a gang on nodes that exist or are on their way, or changes nothing.
func (l *planning) placeAll(ctx context.Context, gang *Gang) bool {
	coming := slices.IndexFunc(l.candidateNodes, func(n candidateNode) bool { return !n.ready })
	if coming < 0 {
		return l.newTrial(gang).run(ctx, site{nodes: l.candidateNodes})
	}
	return l.newTrial(gang).run(ctx, site{nodes: l.candidateNodes[:coming]}) ||
		l.newTrial(gang).run(ctx, site{nodes: l.preferred(gang, gang.Released)})
}

// placeSome keeps what room there is for a gang that does not fit whole.
func (l *planning) placeSome(ctx context.Context, gang *Gang) {
	t, classes := l.newTrial(gang), gang.allClasses()
	defer t.stopClock()
	t.pack(ctx, classes, t.nodesAt(site{nodes: l.preferred(gang, gang.Released)}), nil)
	gang.placements = t.placements
	gang.short = unplaced(classes)
}

// shortOfGangs returns the pods that gangs were provided for, and that have no room now.
func (l *planning) shortOfGangs() (short []*class) {
	for _, gang := range l.queue {
		if gang.Need == Awaiting {
			short = append(short, gang.short...)
		}
	}
	return short
}

// heldNodes are those that gangs wait on. They serve no buffer.
func (l *planning) heldNodes() sets.Set[*simulator.Node] {
	held := sets.New[*simulator.Node]()
	for _, gang := range l.queue {
		for _, s := range gang.placements {
			if gang.Need == Awaiting {
				held.Insert(s.node)
			}
		}
	}
	return held
}

// answerGangs comes after the pods that exist, which the scheduler would put on a gang's nodes if they had none.
func (p *packing) answerGangs(ctx context.Context) {
	for _, node := range p.snapshot.Nodes() {
		if g := p.owner[node]; g != nil {
			p.addCandidateNode(candidateNode{Node: node, group: g.ID()})
		}
	}
	// A buffer's room is there to be used. The buffer gets new room in the next loop.
	spare := slices.DeleteFunc(slices.Clone(p.placed.entries), func(s placement) bool { return !isSpare(s.pod) })
	for _, s := range spare {
		p.snapshot.Unschedule(p.snapshot.Node(s.node), s.pod)
	}
	for _, gang := range p.queue {
		if gang.Need == Awaiting {
			p.rescue(ctx, gang)
		}
		gang.Judged = gang.Need == Awaiting || gang.Need == Booked
	}
	p.answerNewGangs(ctx)
	for _, gang := range p.queue {
		if gang.Need == TooNew {
			p.placeSome(ctx, gang)
		}
	}
	p.findHopeless(ctx)
	clear(p.lastDomains)
	for _, gang := range p.queue {
		p.setAsideIfSlow(gang)
		p.sumUp(gang)
		if gang.HasRoom {
			gang.noteDomains(p.lastDomains)
		}
	}
	for _, s := range spare {
		_ = p.snapshot.Place(ctx, s.pod, p.snapshot.Node(s.node)) // a gang may have its room
	}
	p.serveExtraMembers(ctx)
}

func (p *packing) answerNewGangs(ctx context.Context) {
	began, budgets := time.Now(), map[Need]time.Duration{Check: p.options.Requests.BatchTimebox, Provide: p.options.ScaleUp.PlanBudget}
	// Room only shrinks from here on, so a queue of like gangs needs only one refusal.
	refused := map[string][]Refusal{}
	answered := sets.New[Need]()
	for _, gang := range p.queue {
		budget, isNew := budgets[gang.Need]
		if !isNew || answered.Has(gang.Need) && time.Since(began) > budget || ctx.Err() != nil {
			continue
		}
		answered.Insert(gang.Need)
		gang.Judged = true
		key := likeness(gang)
		if refusals, known := refused[key]; known {
			gang.Refusals = refusals
			continue
		}
		served := p.placeAll(ctx, gang) || gang.Need == Provide && (p.provideElsewhere(ctx, gang) || p.provideByFailed(ctx, gang))
		if !served && key != "" && !p.overBudget(gang.spent) {
			refused[key] = gang.Refusals
		}
	}
}

// likeness is equal for gangs that get the same answer from the same cluster. It is empty where that is hard to tell.
func likeness(gang *Gang) string {
	if len(gang.Parts)+len(gang.Failed) > 0 || !monotone(gang.classes) {
		return ""
	}
	parts := []string{fmt.Sprint(gang.Need), gang.TopologyKey, gang.Domain}
	for _, c := range gang.classes {
		parts = append(parts, fmt.Sprint(c.key.String(), len(c.all)))
	}
	return strings.Join(parts, " ")
}

// rescue makes up for room that an awaiting gang has lost: from its own groups if they can, or else from others.
func (p *packing) rescue(ctx context.Context, gang *Gang) {
	own := func(g *candidate) bool { return slices.Contains(gang.Own, g.ID()) }
	unreadable := slices.ContainsFunc(p.groups, func(g *candidate) bool { return own(g) && g.Err != nil })
	p.sumUp(gang)
	arrived := gang.HasRoom && len(gang.Awaited) == 0
	if arrived && !gang.MustBind || !gang.Overdue && (gang.HasRoom || unreadable) || p.overBudget(gang.spent) {
		return
	}
	p.unplaceGang(gang)
	if !gang.Overdue && len(gang.Own) > 0 {
		if p.provide(ctx, gang, gang.Released, own) || p.overBudget(gang.spent) {
			return
		}
		if gang.Patient && !gang.scattered {
			p.placeSome(ctx, gang)
			return
		}
	}
	if arrived {
		gang.Abandoned = &Abandonment{Cause: Unbound, Groups: gang.Own, Ready: gang.Ready}
		return
	}
	if len(gang.Own) > 0 {
		p.abandon(gang)
	}
	p.provideElsewhere(ctx, gang)
}

// abandon blames only the groups that have failed, so that a launcher's group is not lost with that of the workers.
func (p *packing) abandon(gang *Gang) {
	refusals := slices.DeleteFunc(gang.Refusals, func(r Refusal) bool { return !slices.Contains(gang.Own, r.Group.ID()) })
	atFault := slices.DeleteFunc(slices.Clone(gang.Own), func(id string) bool {
		bounded := slices.ContainsFunc(refusals, func(r Refusal) bool { return r.Group.ID() == id && r.Needs > 0 })
		return !bounded && p.State.Groups[id].Backoff == nil && (!gang.Overdue || gang.Awaited[id] == 0)
	})
	if len(atFault) == 0 {
		atFault = gang.Own
	}
	gang.Abandoned = &Abandonment{Cause: Undelivered, Groups: atFault, Refusals: refusals, Ready: gang.Ready}
	if gang.scattered && len(gang.short) == 0 {
		gang.Abandoned.Cause = Scattered
	}
	gang.Refusals = nil
	gang.Failed = slices.Concat(gang.Failed, atFault)
	gang.Released = slices.Concat(gang.Released, atFault)
	gang.Own = nil
}

func (l *planning) unplaceGang(gang *Gang) {
	for _, s := range gang.placements {
		l.snapshot.Unschedule(s.node, s.pod)
	}
	gang.placements = nil
	gang.HasRoom = false
}

func (p *packing) provideElsewhere(ctx context.Context, gang *Gang) bool {
	sound := func(g *candidate) bool { return !slices.Contains(gang.Failed, g.ID()) }
	atHome := func(g *candidate) bool { return sound(g) && slices.Contains(gang.Home, g.ID()) }
	return len(gang.Home) > 0 && p.provide(ctx, gang, gang.Released, atHome) || p.provide(ctx, gang, gang.Released, sound)
}

func (p *packing) provideByFailed(ctx context.Context, gang *Gang) bool {
	return len(gang.Failed) > 0 && p.provide(ctx, gang, nil, func(*candidate) bool { return true })
}

// provide plans nodes for all of a gang, from the groups that may lead and those balanced with them, or plans nothing.
func (p *packing) provide(ctx context.Context, gang *Gang, without []string, leads func(*candidate) bool) bool {
	t := p.newTrial(gang)
	t.packing = p
	t.leads = leads
	at := site{nodes: p.preferred(gang, without)}
	for _, g := range p.groups {
		until := gang.BackedOff[g.ID()]
		switch {
		case p.Cluster.Now.Before(until):
			t.refuse(g, "backed off for this gang until "+until.UTC().Format("15:04:05 UTC"))
		case g.template == nil:
			t.refuse(g, ReasonNotReady)
		case !leads(g) && slices.Contains(gang.Failed, g.ID()):
			t.refuse(g, "it has failed this gang")
		default:
			at.groups = append(at.groups, g)
		}
	}
	if !t.run(ctx, at) {
		gang.Refusals = t.sortedRefusals()
		return false
	}
	for _, node := range t.opened {
		id := p.owner[node].ID()
		p.result.simulated[node.Name()] = id
		p.addCandidateNode(candidateNode{Node: node, group: id})
	}
	for _, s := range gang.placements {
		if g := p.owner[s.node]; g != nil {
			g.pods = append(g.pods, s.pod)
			g.classes = append(g.classes, s.class.key)
		}
	}
	gang.Refusals = nil
	return true
}

func (l *planning) overBudget(spent time.Duration) bool {
	budget := l.options.ScaleUp.EstimateBudget
	return budget > 0 && spent > budget
}

// setAsideIfSlow leaves a gang that has found its room as it is, however long that took.
func (p *packing) setAsideIfSlow(gang *Gang) {
	if gang.HasRoom || !p.overBudget(gang.spent) {
		return
	}
	p.unplaceGang(gang)
	slow := p.slowGangs[gang.ID]
	slow.Fail(p.options.Health.Backoff, p.Cluster.Now)
	p.slowGangs[gang.ID] = slow
	gang.Answer = Answer{SetAsideUntil: slow.Until(), Abandoned: gang.Abandoned}
}

func (p *packing) sumUp(gang *Gang) {
	gang.Ready = 0
	gang.Awaited = map[string]int{}
	gang.Ordered = map[string]int{}
	gang.Placements = make([]Placement, len(gang.placements))
	counted := map[*simulator.Node]Placement{}
	for i, s := range gang.placements {
		n := p.candidateNodeOf[s.node]
		place, seen := counted[s.node]
		if !seen {
			place.Group = p.Cluster.Group(n.group)
			if p.Cluster.Node(n.Name()) != nil {
				place.Node = n.Name()
			}
			if p.owner[s.node] != nil {
				gang.Ordered[n.group]++
			}
			counted[s.node] = place
		}
		place.Pod = s.pod
		gang.Placements[i] = place
		if n.ready {
			gang.Ready++
		} else if !seen {
			gang.Awaited[n.group]++
		}
	}
}

// serveExtraMembers treats as ordinary pods the members that a gang with room can do without.
func (p *packing) serveExtraMembers(ctx context.Context) {
	var pods []*simulator.Pod
	for _, gang := range p.queue {
		for _, pod := range gang.Extra {
			if gang.HasRoom && (gang.TopologyKey == "" || gang.chosen != "") {
				pods = append(pods, InDomain(pod, gang.TopologyKey, gang.chosen))
			}
		}
	}
	if len(pods) == 0 {
		return
	}
	classes := p.classify(pods)
	p.elsewhere = p.snapshot.NewFirstFit(simulated(p.candidateNodes))
	fill(ctx, p.elsewhere, classes, p.record)
	if len(unplaced(classes)) == 0 {
		return
	}
	p.addClasses(unplaced(classes))
	p.run(ctx, p.options.ScaleUp.AllGroupsAtOnce)
}

func simulated(nodes []candidateNode) []*simulator.Node {
	list := make([]*simulator.Node, len(nodes))
	for i, n := range nodes {
		list[i] = n.Node
	}
	return list
}
