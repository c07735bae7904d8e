// Package drain decides, pod by pod, whether a node can be emptied.
package drain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	resourcelisters "k8s.io/client-go/listers/resource/v1"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Review is the verdict on one node's pods.
type Review struct {
	// Move need a place elsewhere. Daemons go with the node.
	Move, Daemons []*corev1.Pod
	// Blocker keeps the node. Finishing keeps it too, but lets its idle timer run. Either may be nil.
	Blocker, Finishing *Hold

	charges map[*budget][]*corev1.Pod
}

// Hold is a pod that keeps its node.
type Hold struct {
	Pod *corev1.Pod
	// Reason completes a sentence that starts with the pod's name. Release is what the operator can do, if anything.
	Reason, Release string
	// Mistake means that the cause is most likely a slip, which deserves a warning.
	Mistake bool
}

const changeBudget = "change the budget"

// IsBudget reports whether only a PodDisruptionBudget keeps the pod, which may change at any moment.
func (h *Hold) IsBudget() bool { return h.Release == changeBudget }

func (h *Hold) Error() string {
	if h.Pod.Spec.NodeName == "" && podkind.PlaceholderOwner(h.Pod) == nil {
		return fmt.Sprintf("pod %s/%s is expected to land here, and %s", h.Pod.Namespace, h.Pod.Name, h.Reason)
	}
	return fmt.Sprintf("pod %s/%s %s", h.Pod.Namespace, h.Pod.Name, h.Reason)
}

// Rules may be used from any goroutine.
type Rules struct {
	Options config.Options
	Listers cacontext.Listers
	gangs   *gangs.Index
	// claims is nil without DRA.
	claims  resourcelisters.ResourceClaimLister
	purpose Purpose
}

// NewRules must precede the factory's start.
func NewRules(options config.Options, factory informers.SharedInformerFactory, index *gangs.Index) *Rules {
	r := &Rules{Options: options, Listers: cacontext.NewListers(factory), gangs: index}
	if options.DynamicResourceAllocation {
		r.claims = factory.Resource().V1().ResourceClaims().Lister()
	}
	return r
}

// Review applies the rules to the pods of one node.
func (r *Rules) Review(pods []*corev1.Pod, budgets *Budgets, now time.Time) Review {
	var review Review
	s := &subject{Rules: r, budgets: budgets, now: now}
	for _, pod := range pods {
		s.Pod = pod
		s.owner = metav1.GetControllerOfNoCopy(pod)
		switch v := s.decide(); v.outcome {
		case ignore:
		case goWithNode:
			review.Daemons = append(review.Daemons, pod)
		case finish:
			if review.Finishing == nil {
				review.Finishing = v.holdBy(pod)
			}
		case block:
			return Review{Blocker: v.holdBy(pod)}
		case move, undecided:
			if hold := cmp.Or(review.add(pod, budgets), s.pinnedByTemplate()); hold != nil {
				return Review{Blocker: hold}
			}
		}
	}
	return review
}

// add lists a pod to move, unless its budget stands in the way. No annotation lifts a budget.
func (r *Review) add(pod *corev1.Pod, budgets *Budgets) *Hold {
	charged, refusal := budgets.judge(pod)
	if refusal != "" {
		return &Hold{Pod: pod, Reason: refusal, Release: changeBudget}
	}
	r.Move = append(r.Move, pod)
	if charged == nil {
		return nil
	}
	if r.charges == nil {
		r.charges = map[*budget][]*corev1.Pod{}
	}
	r.charges[charged] = append(r.charges[charged], pod)
	pods := r.charges[charged]
	// A drain can wait for a budget to recover, which takes a replacement for each pod.
	isBare := func(p *corev1.Pod) bool { return metav1.GetControllerOfNoCopy(p) == nil }
	if len(pods) > int(charged.left) && slices.ContainsFunc(pods, isBare) {
		reason := "shares PodDisruptionBudget " + charged.Name +
			" with more pods here than it lets go, and no controller would replace them"
		return &Hold{Pod: pod, Reason: reason, Release: changeBudget}
	}
	return nil
}
