package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Purpose says why a node is emptied, on which it depends what keeps it. The zero value is plain scale-down.
type Purpose struct {
	// Replacement is a move or a repair, which evicts nothing that runs to an end.
	Replacement bool
	// Holders are the pods with a failed device. Only an annotation or a budget keeps them.
	Holders []types.UID
	// Overdue means that a repair's deadline has passed. Only a budget keeps a pod then.
	Overdue bool
	// WithoutRoom means that the evicted pods will have to wait for a node.
	WithoutRoom bool
}

// For returns the rules for a purpose. A replacement protects running work even where scale-down is told not to.
func (r *Rules) For(purpose Purpose) *Rules {
	rules := *r
	rules.purpose = purpose
	rules.Options.Drain.KeepRunningWork = r.Options.Drain.KeepRunningWork || purpose.Replacement
	return &rules
}

// HoldsGPU reports whether the pod has a GPU or another accelerator, or a part of one.
func (r *Rules) HoldsGPU(pod *corev1.Pod) bool { return (&subject{Pod: pod, Rules: r}).holdsGPU() }

func (s *subject) mustLeave() verdict {
	if !s.purpose.Overdue && !slices.Contains(s.purpose.Holders, s.UID) || podkind.DaemonSet(s.Pod) || s.unseenClaims().outcome == block {
		return verdict{}
	}
	annotated := s.annotated().outcome
	protected := s.markedByOthers().outcome == block || annotated == block || annotated == finish
	return when(s.purpose.Overdue || !protected, verdict{outcome: move})
}

func (s *subject) replacedJob() verdict {
	return when(s.purpose.Replacement && s.runsToAnEnd(),
		verdict{outcome: finish, reason: "runs to an end and is left to finish", release: annotateSafe})
}
