package scaleup

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup/expander"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// capacity is what a group's empty node holds of one class.
type capacity struct {
	*fit
	pods int
	// full is false if the pods ran out before the node did.
	full bool
}

type capacityKey struct {
	group *observed.Group
	class simulator.Class
}

func (l *planning) capacityOf(ctx context.Context, group *observed.Group, c *class) capacity {
	key := capacityKey{group, c.key}
	if known, ok := l.capacities[key]; ok && (known.full || known.pods >= len(c.pods)) {
		return known
	}
	if reason := l.stopped(group, c.key); reason != "" {
		return capacity{fit: &fit{refusal: []string{reason}}}
	}
	defer l.snapshot.Rollback(l.snapshot.Mark())
	node := l.snapshot.AddNode(ctx, &l.Templates[group.ID()].NodeTemplate)
	found := capacity{fit: l.try(ctx, c.pods[0], node)}
	for found.ok() && found.pods < len(c.pods) && l.snapshot.Place(ctx, c.pods[found.pods], node) == nil {
		found.pods++
	}
	found.full = found.pods < len(c.pods)
	if c.key.Monotone() {
		l.capacities[key] = found
	}
	return found
}

// attempt is one way to get some shapes in: on new nodes of a group and its sharers.
type attempt struct {
	group   *candidate
	sharers []*candidate
	offer   *expander.Option
}

// grow finds room for one batch of shapes after another. Each gets its new nodes from one group and those balanced with it.
func (t *gangTrial) grow(ctx context.Context, batches [][]*class, at site) bool {
	if len(batches) == 0 {
		return true
	}
	undo, classes, rest := t.savepoint(), batches[0], batches[1:]
	var placed bool
	if monotone(classes) {
		placed = t.pack(ctx, classes, t.nodesAt(at), nil)
	} else {
		placed = t.fitOnNodes(ctx, classes, at)
	}
	if placed {
		placed = t.grow(ctx, rest, at)
	} else if !t.late() {
		placed = t.order(ctx, unplaced(classes), rest, at)
	}
	if !placed {
		undo()
	}
	return placed
}

// order tries the groups as the expanders rank them, in one zone if that can be done.
func (t *gangTrial) order(ctx context.Context, classes []*class, rest [][]*class, at site) bool {
	undo := t.savepoint()
	for _, attempts := range t.attempts(ctx, classes, at) {
		for len(attempts) > 0 && t.backtracks > 0 && !t.late() {
			i := t.choose(ctx, attempts)
			if i < 0 {
				break
			}
			t.offers = append(t.offers, attempts[i].offer)
			if t.carryOut(ctx, classes, attempts[i], at) {
				if t.grow(ctx, rest, at) {
					return true
				}
				t.backtracks--
			}
			undo()
			attempts = slices.Delete(attempts, i, i+1)
		}
	}
	return false
}

// attempts returns those that stay in one zone, and then those that do not.
func (t *gangTrial) attempts(ctx context.Context, classes []*class, at site) (byZones [2][]attempt) {
	p := t.packing
	offers, pods := map[*candidate]*expander.Option{}, len(podsOf(classes))
	for _, g := range at.groups {
		offers[g] = t.offerOf(ctx, g, classes)
	}
	for _, g := range at.groups {
		offer := offers[g]
		if offer == nil || !t.leads(g) {
			continue
		}
		all := append([]*candidate{g}, p.sharers(g, func(other *candidate) bool {
			return other != g && offers[other] != nil && len(offers[other].Pods) == pods
		})...)
		near := slices.DeleteFunc(slices.Clone(all), func(other *candidate) bool {
			return zoneOf(other.template.Node) != zoneOf(g.template.Node)
		})
		for i, sharers := range [][]*candidate{near, all} {
			// The estimate is too high for pods that depend on where others are.
			limit := p.sharedLimit(sharers)
			if offer.Nodes > limit && monotone(classes) {
				t.refuseForSize(g, sharers, offer.Nodes, limit)
			} else if i == 0 || len(all) > len(near) {
				byZones[i] = append(byZones[i], attempt{group: g, sharers: sharers, offer: offer})
			}
		}
	}
	return byZones
}

// offerOf estimates the nodes that the pods need, or notes that the group takes none of them.
func (t *gangTrial) offerOf(ctx context.Context, g *candidate, classes []*class) *expander.Option {
	offer := &expander.Option{GroupID: g.ID(), Template: g.template}
	for _, c := range classes {
		holds := t.capacityOf(ctx, g.Group, c)
		if holds.pods == 0 {
			continue
		}
		offer.Nodes += (len(c.pods) + holds.pods - 1) / holds.pods
		for _, pod := range c.pods {
			offer.Pods = append(offer.Pods, expander.Pod{Pod: pod, Class: c.key, GPUShare: holds.gpus})
		}
	}
	if offer.Nodes == 0 {
		t.refuse(g, t.capacityOf(ctx, g.Group, classes[0]).refusal...)
		return nil
	}
	if g.Options.ZeroOrMax {
		offer.Nodes = max(offer.Nodes, g.room-g.planned)
	}
	return offer
}

// choose takes the expanders' choice, or a group with the same nodes in a zone that the gang is in already.
func (t *gangTrial) choose(ctx context.Context, attempts []attempt) int {
	offers := make([]*expander.Option, len(attempts))
	for i, a := range attempts {
		offers[i] = a.offer
	}
	chosen := t.packing.pick(ctx, offers)
	if chosen < 0 {
		for _, a := range attempts {
			t.refuse(a.group, reasonFiltered)
		}
		return chosen
	}
	zones := sets.New[string]()
	for _, s := range t.placements {
		zones.Insert(zoneOf(s.node.Object()))
	}
	best := attempts[chosen].group.template
	near := slices.IndexFunc(attempts, func(a attempt) bool {
		other := a.group.template
		return zones.Has(zoneOf(other.Node)) && other.GPUs == best.GPUs &&
			equality.Semantic.DeepEqual(other.Node.Status.Allocatable, best.Node.Status.Allocatable)
	})
	if zone := zoneOf(best.Node); near < 0 || zone == "" || zones.Has(zone) {
		return chosen
	}
	return near
}

// carryOut packs as later loops do, so that they find the same room.
func (t *gangTrial) carryOut(ctx context.Context, classes []*class, a attempt, at site) bool {
	// Pods that do not depend on others have been offered the nodes there are.
	searches := [][]*simulator.Node{nil}
	if !monotone(classes) {
		own, _ := at.split(a.group.ID())
		searches = [][]*simulator.Node{t.nodesAt(at), simulated(own), nil}
	}
	undo, before := t.savepoint(), len(t.opened)
	open := func(c *class) *simulator.Node {
		if at.oneNode && len(t.opened) > at.openedFrom {
			return nil
		}
		return t.openNode(ctx, a.sharers, c)
	}
	for _, nodes := range searches {
		if !t.pack(ctx, classes, nodes, open) {
			t.refuseRest(ctx, a, unplaced(classes)[0])
			undo()
			continue
		}
		if g := a.group; g.Options.ZeroOrMax && len(t.opened) > before {
			for range g.room - g.planned {
				t.adopt(g, t.snapshot.AddNode(ctx, &g.template.NodeTemplate))
			}
		}
		return true
	}
	return false
}

// openNode puts the class's next pod on a new node of the smallest group that takes it.
func (t *gangTrial) openNode(ctx context.Context, groups []*candidate, c *class) *simulator.Node {
	slices.SortStableFunc(groups, func(a, b *candidate) int { return cmp.Compare(a.size+a.planned, b.size+b.planned) })
	for _, g := range groups {
		if t.packing.limit(g) == 0 || t.stopped(g.Group, c.key) != "" {
			continue
		}
		if node := t.onFreshNode(ctx, c.pods[0], &g.template.NodeTemplate); node != nil {
			t.adopt(g, node)
			return node
		}
	}
	return nil
}

func (t *gangTrial) adopt(g *candidate, node *simulator.Node) {
	t.packing.owner[node] = g
	t.packing.count(g)
	t.opened = append(t.opened, node)
}

// refuse keeps a refusal with numbers, which says more than one that another shape or domain has met.
func (t *gangTrial) refuse(g *candidate, reasons ...string) {
	if t.refusals[g].Needs == 0 {
		t.refusals[g] = Refusal{Verdict: Verdict{Group: g.Group, Reasons: reasons}}
	}
}

// refuseRest names what has kept the last pods of a packing out.
func (t *gangTrial) refuseRest(ctx context.Context, a attempt, left *class) {
	switch holds := t.capacityOf(ctx, a.group.Group, left); {
	case holds.pods == 0:
		t.refuse(a.group, holds.refusal...)
	case t.packing.sharedLimit(a.sharers) == 0:
		t.refuseForSize(a.group, a.sharers, (len(left.pods)+holds.pods-1)/holds.pods, 0)
	default:
		t.refuse(a.group, "the pods' rules about one another cannot be met")
	}
}

// refuseForSize takes the nodes that are needed and allowed beyond those that the trial has opened.
func (t *gangTrial) refuseForSize(g *candidate, sharers []*candidate, needs, allowed int) {
	opened := 0
	for _, node := range t.opened {
		if slices.Contains(sharers, t.packing.owner[node]) {
			opened++
		}
	}
	t.refusals[g] = Refusal{
		Verdict: Verdict{Group: g.Group, Reasons: []string{t.packing.tightestBound(g)}},
		Needs:   opened + needs,
		MayAdd:  opened + allowed,
	}
}

// tightestBound names what would stop the group first.
func (p *packing) tightestBound(g *candidate) string {
	room, why := p.room(g)
	if why == "" {
		_, exhausted := p.ledger.Room(p.ledger.TemplateSize(g.Group), room+1)
		switch {
		case p.limit(g) < room:
			return fmt.Sprintf("--max-nodes-per-scaleup=%d", p.options.ScaleUp.MaxNodesPerEstimate)
		case room == g.room-g.planned:
			why = ReasonMaxSize
		case len(exhausted) > 0:
			why = quotaReason(exhausted)
		default:
			why = ReasonNodeLimit
		}
	}
	switch why {
	case ReasonMaxSize:
		return fmt.Sprintf("%s (%d)", why, g.MaxSize())
	case ReasonNodeLimit:
		return fmt.Sprintf("%s (--max-nodes-total=%d)", why, p.options.Limits.MaxNodes)
	case ReasonBackoff:
		return why + " (" + p.State.Groups[g.ID()].Backoff.Error() + ")"
	}
	return why
}

// sortedRefusals has those with numbers first.
func (t *gangTrial) sortedRefusals() []Refusal {
	var sized, others []Refusal
	for _, g := range t.packing.groups {
		if refusal, refused := t.refusals[g]; refusal.Needs > 0 {
			sized = append(sized, refusal)
		} else if refused {
			others = append(others, refusal)
		}
	}
	return append(sized, others...)
}
