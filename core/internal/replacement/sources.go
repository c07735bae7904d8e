package replacement

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/utilization"
)

// source is a node whose work may be moved.
type source struct {
	*observed.Node
	price cacontext.Price
	// oldEnoughAt is when the node and its youngest pod have the minimum age.
	oldEnoughAt time.Time
	workload    int

	// The rest is found when the node is first examined. refusal is a clause on why it cannot be a source after all.
	reviewed    bool
	refusal     string
	pods        []*corev1.Pod
	requests    simulator.Requests
	utilization float64
	holdsGPU    bool
	grace       time.Duration
	// unfit has, for each target that cannot take its pods, a clause on why.
	unfit map[*observed.Group]string
	taken bool
}

func (r *Round) moveRules() *drain.Rules { return r.rules.For(drain.Purpose{Replacement: true}) }

// screen makes the checks that need no look at the pods. It returns a clause on why the node is no source, or "".
func (r *Round) screen(node *observed.Node) string {
	h := r.ofNode(node)
	switch mark := observed.KeptByMark(node.Node, r.moveRules().Options.Drain); {
	case node.Removing || node.Leaving || taints.Has(node.Node, taints.Deletion) || r.sourceOf[node] != nil:
		return "it is being replaced or removed"
	case node.State != observed.Ready || !node.Steady() || len(node.Lacks)+len(node.Faults) > 0:
		return "it is starting, cordoned or unwell"
	case mark != "":
		return "it is marked " + mark
	case node.Group.Options.ZeroOrMax:
		return "its group grows and shrinks only as a whole"
	case r.Held[node.Name] != "":
		return "it holds room for " + r.Held[node.Name]
	case r.plan.Held[node.Name].Reason != 0:
		return r.plan.Held[node.Name].Detail
	case h.BoughtFor != "" && h.BoughtFor != Repair:
		return "a move bought it, so it stays until " + gangs.Clock(node.CreationTimestamp.Add(probation))
	case h.Retry.Active(r.now):
		return "its last move was given up, and the next try is at " + gangs.Clock(h.Retry.Until())
	}
	return ""
}

func (r *Round) newSource(node *observed.Node) *source {
	s, youngest := &source{Node: node, price: r.priceOf(node.Group), unfit: map[*observed.Group]string{}}, observed.Since(node.Node)
	for _, pod := range node.Sim.Pods() {
		if !pod.DaemonSetOrStatic() {
			s.workload++
			if pod.CreationTimestamp.After(youngest) {
				youngest = pod.CreationTimestamp.Time
			}
		}
	}
	if r.options.Moves.MinAge > 0 {
		s.oldEnoughAt = youngest.Add(r.options.Moves.MinAge)
	}
	return s
}

func (r *Round) priceOf(group *observed.Group) cacontext.Price {
	if template := r.Templates[group.ID()]; template != nil {
		return template.Price
	}
	return cacontext.Price{}
}

// review applies the drain rules once. It returns a clause on why the node cannot be a source, or "".
func (r *Round) review(s *source) string {
	// This lasts only until the simulation is rolled back.
	if slices.ContainsFunc(s.Sim.Pods(), isExpected) {
		return "it holds room for pods that wait, or that move off other nodes"
	}
	if s.reviewed {
		return s.refusal
	}
	s.reviewed = true
	r.work += s.workload / 4
	if s.pods, s.refusal = r.movablePods(s.Node); s.refusal != "" {
		return s.refusal
	}
	if len(s.pods) == 0 {
		s.refusal = "it has no work to move"
	} else if err := r.refusal(s.Node); err != nil {
		s.refusal = fmt.Sprintf("its group cannot shrink: %v", err)
	}
	s.requests.Extended = map[corev1.ResourceName]int64{}
	for _, pod := range s.Sim.Pods() {
		if !slices.Contains(s.pods, pod.Pod) {
			continue
		}
		s.requests.MilliCPU += pod.Requests().MilliCPU
		s.requests.Memory += pod.Requests().Memory
		for name, amount := range pod.Requests().Extended {
			s.requests.Extended[name] += amount
		}
		s.holdsGPU = s.holdsGPU || r.rules.HoldsGPU(pod.Pod)
		if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
			s.grace = max(s.grace, time.Duration(min(*seconds, int64(r.options.Removal.MaxGraceSeconds)))*time.Second)
		}
	}
	s.utilization = r.utilizationOf(s.Sim)
	return s.refusal
}

func isExpected(pod *simulator.Pod) bool { return pod.Spec.NodeName == "" && !pod.DaemonSetOrStatic() }

// utilizationOf is 0 for a node that cannot be measured.
func (r *Round) utilizationOf(node *simulator.Node) float64 {
	used, _ := utilization.Meter{Snapshot: r.snapshot, GPUs: r.options.GPUDrivers}.Measure(node, node.Pods(), nil)
	return used.Value
}

// movablePods returns the pods that a move would evict, and a clause on one that keeps the node, if there is any.
// It returns both if the hold may pass as soon as other replicas are ready.
func (r *Round) movablePods(node *observed.Node) (pods []*corev1.Pod, hold string) {
	review := r.moveRules().Review(podsOn(node), drain.NewBudgets(r.rules.Listers.PodDisruptionBudgets), r.now)
	if hold := cmp.Or(review.Blocker, review.Finishing); hold != nil && hold.IsBudget() {
		return slices.DeleteFunc(podsOn(node), podkind.DaemonSetOrStatic), hold.Error()
	} else if hold != nil {
		return nil, hold.Error()
	}
	for _, pod := range review.Move {
		if !podkind.Serving(pod) || drain.SafeToEvict(pod) {
			continue
		}
		if other := r.rules.TiedTo(pod, review.Move); other != nil {
			return nil, fmt.Sprintf("pod %s can leave only together with %s, another replica of its workload", nameOf(pod), other.Name)
		}
		// A model can take many minutes to load, and we scale nobody's workload to bridge them.
		if own := r.replicasOf(pod); own.ready == 1 && (own.live > 1 || r.rules.HoldsGPU(pod)) {
			return review.Move, fmt.Sprintf("pod %s is its workload's only ready replica", nameOf(pod))
		}
	}
	return review.Move, ""
}

// replicas counts one controller's pods. Those on a node that is being drained are not taken as ready.
type replicas struct {
	live, ready int
	// inheritedStart is when the newest pod was created that is older than this process, and is not ready.
	inheritedStart time.Time
}

func (r *Round) replicasOf(pod *corev1.Pod) replicas {
	if r.ready == nil {
		r.ready = map[types.UID]replicas{}
		draining := sets.New[string]()
		for _, group := range r.Cluster.Groups {
			for _, node := range r.Underway.NodesOf(group) {
				draining.Insert(node.Name)
			}
		}
		for other := range r.snapshot.Pods() {
			if owner := podkind.ControllerUID(other.Pod); owner != "" && !other.Terminating() && !podkind.Finished(other.Pod) {
				count := r.ready[owner]
				count.live++
				if podkind.Serving(other.Pod) && !draining.Has(other.Spec.NodeName) {
					count.ready++
				}
				if at := other.CreationTimestamp.Time; !podkind.Serving(other.Pod) && !at.After(r.began) && at.After(count.inheritedStart) {
					count.inheritedStart = at
				}
				r.ready[owner] = count
			}
		}
	}
	return r.ready[podkind.ControllerUID(pod)]
}
