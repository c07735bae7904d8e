package replacement

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
)

const (
	// A cheaper move saves at least leastSaving of its sources' price, and repays within payback the time for which both run.
	leastSaving = 0.15
	payback     = 2 * time.Hour
	// usualStartTime stands in until a move to the group has been timed.
	usualStartTime = 10 * time.Minute
	// mostSources is enough to gather single GPUs on a node with eight.
	mostSources = 8
)

// proposal is a move that is worth making.
type proposal struct {
	reason  Reason
	sources []*source
	target  *observed.Group
	space   *room
	saving  *float64
}

// merit is the saving for each evicted pod.
func (p *proposal) merit() float64 {
	if p.saving == nil {
		return 0
	}
	return *p.saving / float64(max(len(p.space.moved), 1))
}

func (p *proposal) nodes() []*observed.Node {
	nodes := make([]*observed.Node, len(p.sources))
	for i, s := range p.sources {
		nodes[i] = s.Node
	}
	return nodes
}

// compareProposals puts the better first.
func compareProposals(a, b *proposal) int {
	return cmp.Or(cmp.Compare(b.merit(), a.merit()), cmp.Compare(b.target.Rank, a.target.Rank),
		cmp.Compare(len(a.space.opened), len(b.space.opened)), cmp.Compare(len(a.space.moved), len(b.space.moved)))
}

// mayBeBetter reports whether anything speaks for moving from one group to the other. No move lowers the rank.
func (r *Round) mayBeBetter(from, to *observed.Group) bool {
	fromPrice, toPrice := r.priceOf(from), r.priceOf(to)
	return from != to && (to.Rank > from.Rank || to.Rank == from.Rank && fromPrice.Known && toPrice.Known && fromPrice.Hourly > 0)
}

// closedTo is a clause on why no move goes to the group at the moment, or is empty.
func (r *Round) closedTo(target *observed.Group) string {
	template, h := r.Templates[target.ID()], r.ofGroup(target.ID())
	switch {
	case template == nil || target.Err != nil || target.Options.ZeroOrMax:
		return fmt.Sprintf("group %s cannot get single nodes", target.Name())
	case template.DevicesGuessed:
		return fmt.Sprintf("the devices of group %s are only guessed", target.Name())
	case h.Unavailable.Active(r.now):
		return fmt.Sprintf("group %s has failed an order or lost a node, and the next try is at %s", target.Name(),
			gangs.Clock(h.Unavailable.Until()))
	}
	return ""
}

// couldPay tells by arithmetic whether the source can be part of a worthwhile move to the target.
func (r *Round) couldPay(s *source, target *observed.Group) bool {
	template, price := r.Templates[target.ID()], r.priceOf(target)
	cheaperNode := s.price.Known && price.Known && price.Hourly <= (1-leastSaving)*s.price.Hourly
	switch {
	case !r.mayBeBetter(s.Group, target):
		return false
	case cheaperNode:
		return true
	case template.GPUs > 0 && !s.holdsGPU:
		return false
	case target.Rank > s.Group.Rank:
		return true
	}
	offers := template.Node.Status.Allocatable
	share := max(float64(s.requests.MilliCPU)/float64(max(offers.Cpu().MilliValue(), 1)),
		float64(s.requests.Memory)/float64(max(offers.Memory().Value(), 1)))
	for name, amount := range s.requests.Extended {
		if offered := offers[name]; !offered.IsZero() {
			share = max(share, float64(amount)/float64(offered.Value()))
		}
	}
	return share*price.Hourly <= (1-leastSaving)*s.price.Hourly
}

// gather finds the smallest worthwhile move that begins with the first source, and leaves it in the simulation.
// Otherwise it changes nothing, and returns a clause on why there is none.
func (v *surveying) gather(ctx context.Context, sources []*source, target *observed.Group) (*proposal, string) {
	first, before := sources[0], v.snapshot.Mark()
	headroom, full := v.headroom(target, len(v.planned[target]))
	p := &proposal{reason: Cheaper, target: target, space: v.newRoom(target, false, headroom)}
	for _, node := range v.planned[target] {
		p.space.coming.Add(node)
	}
	if target.Rank > first.Group.Rank {
		p.reason = Preferred
	}
	var why string
	for _, s := range sources {
		if s != first && (len(p.sources) == mostSources || v.isSpent(v.spent(), 3)) {
			break
		}
		if s != first && !v.mayJoin(s, p) {
			continue
		}
		if cause := v.add(ctx, p, s, full); cause != "" && s == first {
			why = cause
			break
		} else if cause != "" {
			continue
		}
		cause := v.weigh(p)
		if cause == "" {
			return p, ""
		}
		why = cmp.Or(why, cause)
	}
	v.snapshot.Rollback(before)
	return nil, why
}

// mayJoin keeps a node whose pods keep changing from holding up those that are old enough.
func (v *surveying) mayJoin(s *source, p *proposal) bool {
	first := p.sources[0]
	return !s.taken && s.unfit[p.target] == "" && v.isOldEnough(s) == v.isOldEnough(first) && v.mayBeBetter(s.Group, p.target) &&
		(p.target.Rank > s.Group.Rank) == (p.reason == Preferred) && v.review(s) == "" && v.couldPay(s, p.target)
}

// add moves one more source's pods. If it cannot, it changes nothing and says why.
func (v *surveying) add(ctx context.Context, p *proposal, s *source, full string) string {
	same := 0
	for _, other := range p.sources {
		if other.Group == s.Group {
			same++
		}
	}
	if same >= v.spare[s.Group] {
		return "its group is at the minimum"
	}
	before, was := v.snapshot.Mark(), p.space.clone()
	stuck := p.space.vacate(ctx, s.Node, s.pods, true)
	if len(stuck) == 0 && p.space.inTarget > was.inTarget {
		p.sources = append(p.sources, s)
		return ""
	}
	why := fmt.Sprintf("its pods do not fit group %s", p.target.Name())
	if len(stuck) > 0 && len(p.space.opened) >= p.space.mayOpen {
		why = full
	} else {
		if len(stuck) > 0 {
			why = fmt.Sprintf("pod %s does not fit group %s", nameOf(stuck[0]), p.target.Name())
		}
		s.unfit[p.target] = why
	}
	v.snapshot.Rollback(before)
	p.space.placements = was
	return why
}

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// weigh sets the saving. It returns a clause on why the move is not worth its evictions, or "".
func (r *Round) weigh(p *proposal) string {
	// An idle node that scale-down would take is no more free than a new one.
	paidFor := slices.Clone(p.space.opened)
	for _, node := range p.target.Nodes {
		if p.space.used.Has(node.Name) && isIdle(node) && len(paidFor)-len(p.space.opened) < p.target.Target-p.target.MinSize() {
			paidFor = append(paidFor, node.Sim)
		}
	}
	price := r.priceOf(p.target)
	known, overlap := price.Known, cmp.Or(r.ofGroup(p.target.ID()).StartTime, usualStartTime)
	var old, dearest, wasUsed, isUsed float64
	for _, s := range p.sources {
		known = known && s.price.Known
		old += s.price.Hourly
		dearest = max(dearest, s.price.Hourly)
		wasUsed += s.utilization / float64(len(p.sources))
		overlap += s.grace
	}
	for _, node := range paidFor {
		isUsed += r.utilizationOf(node) / float64(len(paidFor))
	}
	saving := math.Round(1e6*(old-price.Hourly*float64(len(paidFor)))) / 1e6
	if p.saving = nil; known {
		p.saving = &saving
	}
	const rounding = 1e-6
	switch name := p.target.Name(); {
	case len(r.neededResources(p.nodes(), p.target, len(p.space.opened))) > 0:
		return "the cluster is at a minimum"
	case p.reason == Preferred && len(paidFor) > 0 && isUsed < wasUsed/2 && (!known || saving < 0):
		return fmt.Sprintf("its pods would leave a node of group %s nearly empty", name)
	case p.reason == Preferred:
		return ""
	case saving < leastSaving*old-rounding:
		return fmt.Sprintf("a move to group %s would save less than %.0f%%", name, 100*leastSaving)
	case len(paidFor) == 0 && price.Hourly > (1-leastSaving)*dearest:
		return fmt.Sprintf("its pods fit the spare room of group %s, which is for scale-down to use", name)
	case saving*payback.Hours() < price.Hourly*float64(len(p.space.opened))*overlap.Hours():
		return fmt.Sprintf("a move to group %s would take over %.0f hours to repay", name, payback.Hours())
	}
	return ""
}

func isIdle(node *observed.Node) bool {
	for _, pod := range node.Sim.Pods() {
		if pod.Spec.NodeName != "" && !pod.DaemonSetOrStatic() && !pod.Terminating() {
			return false
		}
	}
	return true
}
