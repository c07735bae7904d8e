package scaleup

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// placements records where one loop put pending pods, in order. Packing them afresh in the next loop could take
// more nodes than were ordered, so the next loop starts from this.
type placements struct {
	entries []placement
	// simulated maps each node that did not exist to its group's id.
	simulated map[string]string
	// real holds the names of all other nodes.
	real sets.Set[string]
}

type placement struct {
	pod  *simulator.Pod
	node string
}

func (s *placements) add(pod *simulator.Pod, node *simulator.Node) {
	s.entries = append(s.entries, placement{pod, node.Name()})
}

func (l *planning) publicPlacements() []Placement {
	groups := map[string]*observed.Group{}
	for _, group := range l.Cluster.Groups {
		groups[group.ID()] = group
	}
	entries := make([]Placement, len(l.placed.entries))
	for i, s := range l.placed.entries {
		if id, simulated := l.placed.simulated[s.node]; simulated {
			entries[i] = Placement{Pod: s.pod, Group: groups[id]}
		} else {
			entries[i] = Placement{Pod: s.pod, Node: s.node, Group: l.Cluster.Node(s.node).Group}
		}
	}
	return entries
}

func (l *planning) newPlacements() *placements {
	s := &placements{
		entries:   make([]placement, 0, len(l.Pods)),
		simulated: make(map[string]string, max(len(l.open)-len(l.Cluster.Nodes), 0)),
		real:      make(sets.Set[string], len(l.Cluster.Nodes)),
	}
	for _, node := range l.Cluster.Nodes {
		s.real.Insert(node.Name)
	}
	for id, nodes := range l.upcoming {
		for _, node := range nodes {
			s.simulated[node.Name()] = id
		}
	}
	return s
}

// placeOnKnownNodes places pods on the nodes that exist or are on their way, and returns the others.
func (l *planning) placeOnKnownNodes(ctx context.Context, pods []*simulator.Pod) []*simulator.Pod {
	if len(pods)+len(l.Gangs) == 0 {
		l.last = &placements{}
		l.placed = &placements{simulated: map[string]string{}}
		l.checkPromises(ctx, nil)
		return nil
	}
	start := l.snapshot.Mark()
	left := l.placePods(ctx, pods, l.last)
	// After a restart, or once the scheduler has filled the first new nodes in its own way, the last placements are no
	// guide. Packing as the estimator does may still find room for all.
	if lost := l.lost(left); lost > 0 && slices.ContainsFunc(l.Cluster.Groups, l.isWaiting) {
		short := len(podsOf(l.shortOfGangs()))
		l.snapshot.Rollback(start)
		left = l.placePods(ctx, pods, l.estimatorPlacements(ctx, pods))
		if l.lost(left) > lost || len(podsOf(l.shortOfGangs())) > short {
			l.snapshot.Rollback(start)
			left = l.placePods(ctx, pods, l.last)
		}
	}
	l.last = l.placed
	l.checkPromises(ctx, slices.Concat(left, l.shortOfGangs()))
	return podsOf(left)
}

func (l *planning) isWaiting(group *observed.Group) bool {
	return l.State.Groups[group.ID()].Waiting() > 0
}

// lost counts the pods that had a place in the last loop, or may have had under the last leader, and have none now.
func (l *planning) lost(left []*class) (count int) {
	if l.last == nil {
		return len(podsOf(left))
	}
	withoutRoom := sets.New[types.UID]()
	for _, pod := range podsOf(left) {
		withoutRoom.Insert(pod.UID)
	}
	for _, s := range l.last.entries {
		if withoutRoom.Has(s.pod.UID) {
			count++
		}
	}
	return count
}

// placePods replays earlier placements, places the other pods wherever they fit, and returns what is left.
func (l *planning) placePods(ctx context.Context, pods []*simulator.Pod, guide *placements) []*class {
	l.placed = l.newPlacements()
	l.deferred = nil
	pods = l.replay(ctx, pods, cmp.Or(guide, &placements{}))
	held := l.heldNodes()
	if len(held) == 0 || !slices.ContainsFunc(pods, isSpare) {
		return l.placeOn(ctx, pods, l.open)
	}
	spare := slices.DeleteFunc(slices.Clone(pods), func(pod *simulator.Pod) bool { return !isSpare(pod) })
	left := l.placeOn(ctx, slices.DeleteFunc(pods, isSpare), l.open)
	return append(left, l.placeOn(ctx, spare, slices.DeleteFunc(slices.Clone(l.open), held.Has))...)
}

func (l *planning) placeOn(ctx context.Context, pods []*simulator.Pod, nodes []*simulator.Node) []*class {
	classes, deferred := l.retries.turn(l.classify(pods), len(l.open), len(l.Cluster.Groups))
	search, began := l.snapshot.NewFirstFit(nodes), time.Now()
	placed := func(c *class, node *simulator.Node) { l.placed.add(c.pods[0], node) }
	for i := range classes {
		// A pod that has not been offered the room there is must not cause an order.
		if i > 0 && time.Since(began) > l.options.ScaleUp.RoundBudget {
			classes, deferred = classes[:i], slices.Concat(deferred, classes[i:])
			break
		}
		fill(ctx, search, classes[i:i+1], placed)
	}
	fill(ctx, search, classes, placed)
	l.deferred = append(l.deferred, deferred...)
	return unplaced(classes)
}

// fill places what it can. One pod's placement can make room for another, by affinity or spread, so it goes on
// until a pass places nothing.
func fill(ctx context.Context, search *simulator.FirstFit, classes []*class, placed func(*class, *simulator.Node)) {
	for progress := true; progress; {
		progress = false
		for _, c := range classes {
			for len(c.pods) > 0 {
				node := search.Place(ctx, c.pods[0], c.key)
				if node == nil {
					break
				}
				placed(c, node)
				c.pods = c.pods[1:]
				progress = true
			}
		}
	}
}

// replay gives pods their places back, and returns the others. Gangs come after those pods, and before buffers.
func (l *planning) replay(ctx context.Context, pods []*simulator.Pod, guide *placements) (rest []*simulator.Pod) {
	l.placed.entries = slices.Grow(l.placed.entries, len(pods))
	waiting := make(map[types.UID]*simulator.Pod, len(pods))
	for _, pod := range pods {
		waiting[pod.UID] = pod
	}
	entries := slices.DeleteFunc(slices.Clone(guide.entries), func(s placement) bool { return waiting[s.pod.UID] == nil })
	nodes := l.successors(guide, entries)
	restore := func(spare bool, held sets.Set[*simulator.Node]) {
		for _, s := range entries {
			node, pod := nodes[s.node], waiting[s.pod.UID]
			if isSpare(s.pod) == spare && node != nil && !held.Has(node) && l.snapshot.Place(ctx, pod, node) == nil {
				l.placed.add(pod, node)
				delete(waiting, pod.UID)
			}
		}
	}
	restore(false, nil)
	l.placeHeld(ctx)
	restore(true, l.heldNodes())
	return slices.DeleteFunc(slices.Clone(pods), func(pod *simulator.Pod) bool { return waiting[pod.UID] == nil })
}

// successors maps the nodes of earlier placements to today's. A node that did not exist is succeeded by an upcoming node
// of its group, or by one that has registered since. The fullest choose first.
func (l *planning) successors(guide *placements, entries []placement) map[string]*simulator.Node {
	nodes, free := map[string]*simulator.Node{}, map[string][]*simulator.Node{}
	for id, upcoming := range l.upcoming {
		free[id] = slices.Clone(upcoming)
	}
	for _, node := range l.Cluster.Nodes {
		if node.Removing || node.Leaving {
			continue
		}
		nodes[node.Name] = node.Sim
		if node.Group != nil && !guide.real.Has(node.Name) {
			free[node.Group.ID()] = append(free[node.Group.ID()], node.Sim)
		}
	}
	load := map[string]int{}
	var simulated []string
	for _, s := range entries {
		load[s.node]++
		if load[s.node] == 1 && guide.simulated[s.node] != "" {
			simulated = append(simulated, s.node)
		}
	}
	slices.SortStableFunc(simulated, func(a, b string) int { return cmp.Compare(load[b], load[a]) })
	for _, name := range simulated {
		if id := guide.simulated[name]; len(free[id]) > 0 {
			nodes[name] = free[id][0]
			free[id] = free[id][1:]
		}
	}
	return nodes
}

// estimatorPlacements plans as if the awaited nodes had yet to be ordered, which retraces the plan that ordered them.
func (l *planning) estimatorPlacements(ctx context.Context, pods []*simulator.Pod) *placements {
	defer l.snapshot.Rollback(l.snapshot.Mark())
	guide := &placements{simulated: map[string]string{}, real: sets.New[string]()}
	var started []*simulator.Node
	for _, node := range l.Cluster.Nodes {
		if node.State != observed.NotStarted && !node.Removing && !node.Leaving {
			started = append(started, node.Sim)
			guide.real.Insert(node.Name)
		}
	}
	p := l.newPacking(l.classify(pods), started, guide)
	fill(ctx, p.elsewhere, p.classes, p.record)
	for _, g := range p.groups {
		if g.template != nil && l.isWaiting(g.Group) {
			g.size -= l.State.Groups[g.ID()].Waiting()
			g.room = g.MaxSize() - g.size
		}
	}
	p.run(ctx, true)
	return guide
}
