package replacement

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// room finds places in the simulation for the pods of one replacement.
type room struct {
	round  *Round
	target *observed.Group
	// usable are the nodes to try first, and coming those of the target that are on their way.
	usable, coming *simulator.FirstFit
	// elsewhere is for a move's pods that no node of the target would take. It is made on first use.
	elsewhere *simulator.FirstFit
	repair    bool
	// mayOpen is how many nodes may be bought.
	mayOpen int
	placements
}

// placements is what a room has done so far.
type placements struct {
	opened []*simulator.Node
	// moved are the pods that have a place, of which waitsFor are on a node that is not usable yet, and inTarget in the target.
	moved              []*corev1.Pod
	waitsFor, inTarget int
	// used names the registered nodes that take pods.
	used sets.Set[string]
}

func (p placements) clone() placements {
	p.used = maps.Clone(p.used)
	return p
}

// takesPods reports whether the node is whole and is going to stay.
func (r *Round) takesPods(node *observed.Node) bool {
	return node.State == observed.Ready && node.Steady() && len(node.Faults) == 0 && !node.Spec.Unschedulable && !node.Removing &&
		r.sourceOf[node] == nil && r.Held[node.Name] == "" &&
		!slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taints.Deletion || taints.IsTermination(t) })
}

func (r *Round) searchOver(nodes []*observed.Node, admits func(*observed.Node) bool) *simulator.FirstFit {
	var admitted []*simulator.Node
	for _, node := range nodes {
		if admits(node) {
			admitted = append(admitted, node.Sim)
		}
	}
	return r.snapshot.NewFirstFit(admitted)
}

// newRoom lets a repair use any node. A move uses its target's, or it would be scale-down without the operator's threshold.
func (r *Round) newRoom(target *observed.Group, repair bool, mayOpen int) *room {
	m := &room{round: r, target: target, repair: repair, mayOpen: mayOpen, placements: placements{used: sets.New[string]()}}
	nodes := target.Nodes
	if repair {
		nodes = r.Cluster.Nodes
	}
	m.usable = r.searchOver(nodes, r.takesPods)
	m.coming = r.searchOver(target.Nodes, func(n *observed.Node) bool {
		// Health agents often complain about a node that has only just come.
		unsettled := n.State == observed.NotStarted || n.Recovering || len(n.Faults) > 0 && r.ofNode(n).BoughtFor != ""
		return unsettled && r.lasting[n] == nil && r.Held[n.Name] == "" && r.sourceOf[n] == nil
	})
	for _, node := range r.ScaleUp.Upcoming[target.ID()] {
		m.coming.Add(node)
	}
	return m
}

// vacate takes these pods off the source, and finds each a place. It returns those without one, or with allOrNone only the first.
func (m *room) vacate(ctx context.Context, source *observed.Node, pods []*corev1.Pod, allOrNone bool) (stuck []*corev1.Pod) {
	snapshot := m.round.snapshot
	closed := *source.Sim.Object()
	closed.Spec.Taints = append(slices.Clone(closed.Spec.Taints), taints.New(taints.Deletion, m.round.now))
	snapshot.SetObject(source.Sim, &closed)

	// All leave before any is placed, so that a claim which they share is freed.
	type leaver struct {
		*simulator.Pod
		was *corev1.Pod
	}
	var leavers []leaver
	for _, pod := range slices.Clone(source.Sim.Pods()) {
		if slices.Contains(pods, pod.Pod) {
			leavers = append(leavers, leaver{snapshot.Unschedule(source.Sim, pod), pod.Pod})
		}
	}
	slices.SortStableFunc(leavers, func(a, b leaver) int {
		return cmp.Or(cmp.Compare(m.devices(b.Pod), m.devices(a.Pod)), cmp.Compare(b.Requests().MilliCPU, a.Requests().MilliCPU))
	})
	for _, pod := range leavers {
		// Nothing takes the place of a pod without a controller, and one that is stopping has been replaced already.
		comesBack := podkind.ControllerUID(pod.was) != "" && pod.was.DeletionTimestamp == nil || pod.was.Spec.NodeName == ""
		if comesBack && !m.place(ctx, m.inGangsDomain(pod.Pod, source), source) {
			if stuck = append(stuck, pod.was); allOrNone {
				return stuck
			}
		} else if pod.was.Spec.NodeName != "" {
			m.moved = append(m.moved, pod.was)
		}
	}
	return stuck
}

func (m *room) devices(pod *simulator.Pod) int64 {
	count := m.round.snapshot.DeviceCount(pod)
	for _, amount := range pod.Requests().Extended {
		count += amount
	}
	return count
}

// inGangsDomain keeps a member where its gang's scheduler will look for room.
func (m *room) inGangsDomain(pod *simulator.Pod, source *observed.Node) *simulator.Pod {
	for _, key := range m.round.gangs.TopologyKeys(pod.Pod) {
		pod = scaleup.InDomain(pod, key, source.Labels[key])
	}
	return pod
}

func (m *room) place(ctx context.Context, pod *simulator.Pod, source *observed.Node) bool {
	r := m.round
	r.work++
	class := r.snapshot.ClassOf(pod)
	if node := m.usable.Place(ctx, pod, class); node != nil {
		m.inTarget++
		m.used.Insert(node.Name())
		return true
	}
	if node := m.coming.Place(ctx, pod, class); node != nil {
		m.inTarget++
		m.waitsFor++
		if r.Cluster.Node(node.Name()) != nil {
			m.used.Insert(node.Name())
		}
		return true
	}
	for _, node := range m.opened {
		if r.snapshot.Place(ctx, pod, node) == nil {
			m.inTarget++
			return true
		}
	}
	if fits, opened := m.onFreshNode(ctx, pod); fits || m.repair {
		return opened
	}
	if m.elsewhere == nil {
		m.elsewhere = r.searchOver(r.Cluster.Nodes, func(n *observed.Node) bool {
			return r.takesPods(n) && n.Group != m.target && (n.Group == nil || n.Group.Rank >= source.Group.Rank)
		})
	}
	node := m.elsewhere.Place(ctx, pod, class)
	if node != nil {
		m.used.Insert(node.Name())
	}
	return node != nil
}

// onFreshNode reports whether a new node of the target would take the pod, and keeps that node if one may be bought.
func (m *room) onFreshNode(ctx context.Context, pod *simulator.Pod) (fits, opened bool) {
	before := m.round.snapshot.Mark()
	node := m.addNode(ctx)
	fits = node != nil && m.round.snapshot.Place(ctx, pod, node) == nil
	if !fits || len(m.opened) >= m.mayOpen {
		m.round.snapshot.Rollback(before)
		return fits, false
	}
	m.opened = append(m.opened, node)
	m.inTarget++
	return true, true
}

// addNode returns nil for a group without a template.
func (m *room) addNode(ctx context.Context) *simulator.Node {
	// A node with its devices and DaemonSet pods costs about as much to simulate as this many pods.
	const work = 5
	m.round.work += work
	if template := m.round.Templates[m.target.ID()]; template != nil {
		return m.round.snapshot.AddNode(ctx, &template.NodeTemplate)
	}
	return nil
}

func podsOn(node *observed.Node) []*corev1.Pod {
	return slices.Collect(simulator.Objects(node.Sim.Pods()))
}
