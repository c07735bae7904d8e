package simulator

import (
	"context"
	"strings"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Refusal is the scheduler's answer to a pod that does not fit. A plugin's malfunction, such as a selector that
// fails to evaluate, is a refusal too, so that it affects only its pod.
type Refusal struct {
	Reasons []string
}

func (r *Refusal) String() string { return strings.Join(r.Reasons, ", ") }

// Place puts the pod on the node and allocates its claims, or says why it does not fit (P10).
func (s *Snapshot) Place(ctx context.Context, pod *Pod, node *Node) *Refusal {
	if i, status := s.placeOnFirst(ctx, pod, []*Node{node}); i != 0 {
		return &Refusal{Reasons: status.Reasons()}
	}
	return nil
}

// placeOnFirst returns the index of the node that took the pod, or len(nodes) and the last refusal.
// It passes over nil entries.
func (s *Snapshot) placeOnFirst(ctx context.Context, pod *Pod, nodes []*Node) (int, *fwk.Status) {
	ctx = quiet(ctx)
	state := framework.NewCycleState()
	eligible, status, _ := s.scheduler.filters.RunPreFilterPlugins(ctx, state, pod.Pod)
	if !status.IsSuccess() {
		return len(nodes), status
	}
	usesDevices := s.usesDevices(pod)
	for i, node := range nodes {
		if node == nil || !eligible.AllNodes() && !eligible.NodeNames.Has(node.name) {
			status = notEligible
			continue
		}
		status = s.scheduler.filters.RunFilterPlugins(ctx, state, pod.Pod, node.info)
		if status.IsSuccess() && usesDevices {
			status = s.allocate(ctx, pod, node)
		}
		if status.IsSuccess() {
			s.occupy(node, pod)
			return i, nil
		}
	}
	return len(nodes), status
}

var notEligible = fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "node(s) didn't satisfy the pod's node or volume affinity")

// allocate runs the DRA plugin with a view narrowed to one node, so that its cost does not grow with the cluster.
func (s *Snapshot) allocate(ctx context.Context, pod *Pod, node *Node) *fwk.Status {
	s.dra.trial = trial{pod: pod, node: node}
	plugin, state := s.scheduler.devices, framework.NewCycleState()
	if _, status := plugin.PreFilter(ctx, state, pod.Pod, nil); status.IsSkip() {
		return nil
	} else if !status.IsSuccess() {
		return status
	}
	if status := plugin.Filter(ctx, state, pod.Pod, node.info); !status.IsSuccess() {
		return status
	}
	if status := plugin.Reserve(ctx, state, pod.Pod, node.name); !status.IsSuccess() {
		return status
	}
	s.reserveClaims(pod, s.dra.trial.allocated)
	return nil
}
