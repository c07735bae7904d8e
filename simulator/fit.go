package simulator

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

// Refusal is the scheduler's answer to a pod that does not fit. A plugin's malfunction, such as a selector that
// fails to evaluate, is a refusal too, so that it affects only its pod.
type Refusal struct {
	Reasons []string
	// Final means that adding pods or nodes cannot lift it.
	Final bool
}

func (r *Refusal) String() string { return strings.Join(r.Reasons, ", ") }

// Place puts the pod on the node and allocates its claims, or says why it does not fit.
func (s *Snapshot) Place(ctx context.Context, pod *Pod, node *Node) (refusal *Refusal) {
	before := s.Mark()
	defer s.guard.Recover(contain.Pod(pod.Namespace, pod.Name), func() {
		s.abortPlacement(before)
		refusal = &Refusal{Reasons: []string{contain.ErrPanic.Error()}}
	})
	p := s.prepare(pod)
	status := s.filter(s.preFilter(ctx, p, pod), pod, node)
	if !status.IsSuccess() {
		return &Refusal{Reasons: status.Reasons(), Final: p.counted}
	}
	status, _ = p.neighbourRefusal(node.Object())
	if status.IsSuccess() {
		status = s.admit(ctx, pod, s.devicesOf(pod), node)
	}
	if !status.IsSuccess() {
		return &Refusal{Reasons: status.Reasons()}
	}
	return nil
}

// abortPlacement drops whatever a placement that panicked has left half done.
func (s *Snapshot) abortPlacement(before Mark) {
	s.Rollback(before)
	clear(s.prepared)
}

// preparation is the work that does not depend on the node. Pods with the same constraints share it until the next Sync.
type preparation struct {
	demand demand
	// required spares the plugins the nodes that the pod does not select.
	required NodeSelector
	// spreads and affinity take the place of their plugins if counted is set.
	counted  bool
	spreads  []spread
	affinity *affinity
	// bySize is nil unless the plugins read nothing but the pod and the node, so that their state stays true.
	bySize map[size]*preFiltered
	// first is the entry from which those of other sizes are copied.
	first *preFiltered
	// byClass does the same for classes with bound volumes, in which one pod's volumes stand for all.
	byClass map[Class]*preFiltered
	// refusedBy holds the plugins' refusals of those classes. Finding a node at its attach limit is costly, so they outlast a search.
	refusedBy sets.Set[refusalKey]
}

type refusalKey struct {
	class       string
	nodeVersion int
}

// preFiltered is what the PreFilter plugins made of a pod.
type preFiltered struct {
	state    fwk.CycleState
	eligible *fwk.PreFilterResult
	status   *fwk.Status
}

func (s *Snapshot) prepare(pod *Pod) *preparation {
	key := s.specKey(pod)
	if p := s.prepared[key]; p != nil {
		return p
	}
	p := &preparation{demand: s.demandOf(pod), required: s.NodeSelectorOf(pod)}
	if s.scheduler.countsDomains && !pod.malformed {
		if spreads, err := s.spreadsOf(pod); err == nil {
			p.spreads = spreads
			p.counted = true
			p.affinity = s.affinityOf(pod)
		}
	}
	if p.counted && pod.attachable == 0 {
		p.bySize = map[size]*preFiltered{}
	} else if p.counted {
		p.byClass = map[Class]*preFiltered{}
		p.refusedBy = sets.New[refusalKey]()
	}
	s.prepared[key] = p
	return p
}

func (s *Snapshot) preFilter(ctx context.Context, p *preparation, pod *Pod) *preFiltered {
	if f := p.bySize[pod.size()]; f != nil {
		return f
	}
	if p.first != nil && s.scheduler.checksSizeAlone {
		f := &preFiltered{state: p.first.state.Clone(), eligible: p.first.eligible, status: p.first.status}
		s.scheduler.resources.PreFilter(s.scheduler.silent, f.state, pod.Pod, nil) // it only notes the requests
		p.bySize[pod.size()] = f
		return f
	}
	f := &preFiltered{state: framework.NewCycleState()}
	s.scheduler.counted = p.counted
	f.eligible, f.status, _ = s.scheduler.filters.RunPreFilterPlugins(quiet(ctx), f.state, pod.Pod)
	if pod.absurd != "" {
		f.status = fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "its request of "+string(pod.absurd)+" is negative or too large")
	}
	if p.bySize != nil {
		p.first = f
		p.bySize[pod.size()] = f
	}
	return f
}

// preFilterClass is preFilter for a caller that knows the pod's class, and needs no reason for a refusal.
func (s *Snapshot) preFilterClass(ctx context.Context, p *preparation, pod *Pod, class Class) *preFiltered {
	if p.byClass == nil || !class.boundVolumes {
		return s.preFilter(ctx, p, pod)
	}
	if p.byClass[class] == nil {
		p.byClass[class] = s.preFilter(ctx, p, pod)
		p.byClass[class].state.Write(reachedKey, &reached{})
	}
	return p.byClass[class]
}

var notEligible = fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "node(s) didn't satisfy the pod's node or volume affinity")

func (s *Snapshot) filter(p *preFiltered, pod *Pod, node *Node) *fwk.Status {
	switch {
	case !p.status.IsSuccess():
		return p.status
	case !p.eligible.AllNodes() && !p.eligible.NodeNames.Has(node.name):
		return notEligible
	}
	return s.scheduler.filters.RunFilterPlugins(s.scheduler.silent, p.state, pod.Pod, node.info)
}

// neighbourRefusal also reports whether the cause is on the node itself.
func (p *preparation) neighbourRefusal(node *corev1.Node) (status *fwk.Status, local bool) {
	if !p.counted {
		return nil, false
	}
	for _, constraint := range p.spreads {
		if status := constraint.refusal(node); status != nil {
			return status, false
		}
	}
	return p.affinity.refusal(node)
}

// admit puts a pod on a node that has passed the filters, unless its claims cannot be allocated there.
func (s *Snapshot) admit(ctx context.Context, pod *Pod, wants *podDevices, node *Node) *fwk.Status {
	if wants != nil {
		if status := s.allocate(ctx, pod, wants, node); !status.IsSuccess() {
			return status
		}
	}
	s.reserveVolumes(pod, node)
	s.forcePlace(node, pod)
	return nil
}

// Surroundings stands for all that the pods and nodes elsewhere mean to the class. It returns false if that is not known.
// It adds to topologyKeys the labels by which they matter.
func (s *Snapshot) Surroundings(pod *Pod, class Class, topologyKeys sets.Set[string]) (sum uint64, known bool) {
	defer s.guard.Recover(contain.Pod(pod.Namespace, pod.Name), func() { s.abortPlacement(s.Mark()) })
	p := s.prepare(pod)
	if !p.counted {
		return 0, false
	}
	sum = p.sumOfCounts()
	for _, constraint := range p.spreads {
		topologyKeys.Insert(constraint.key)
	}
	for _, counts := range slices.Concat(p.affinity.requires, p.affinity.avoids, p.affinity.avoidedBy) {
		topologyKeys.Insert(counts.key)
	}
	return sum, !class.competes
}

// sumOfCounts stands for all that neighbourRefusal reads besides the node.
func (p *preparation) sumOfCounts() (sum uint64) {
	if !p.counted {
		return 0
	}
	for _, constraint := range p.spreads {
		sum = mix(sum, *constraint.sum+uint64(len(constraint.nodes)))
	}
	p.affinity.catchUp()
	for _, terms := range [][]podsByDomain{p.affinity.requires, p.affinity.avoids, p.affinity.avoidedBy} {
		for _, counts := range terms {
			sum = mix(sum, *counts.sum)
		}
	}
	return sum
}
