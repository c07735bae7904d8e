package simulator

import (
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"
	"k8s.io/utils/ptr"
)

var (
	lacksSpreadLabel = fwk.NewStatus(fwk.UnschedulableAndUnresolvable, podtopologyspread.ErrReasonNodeLabelNotMatch)
	tooSkewed        = fwk.NewStatus(fwk.Unschedulable, podtopologyspread.ErrReasonConstraintsNotMatch)
)

// spread is one strict topology spread constraint, checked by a counter.
type spread struct {
	*counter
	key        string
	minDomains int
	// lead is how far a domain may be ahead of the emptiest before it takes the pod.
	lead int
}

func (c spread) refusal(node *corev1.Node) *fwk.Status {
	domain, ok := node.Labels[c.key]
	if !ok {
		return lacksSpreadLabel
	}
	ahead := c.pods[domain]
	if ahead > c.lead && len(c.nodes) >= c.minDomains {
		ahead -= c.fewest()
	}
	if ahead > c.lead {
		return tooSkewed
	}
	return nil
}

func strictConstraints(pod *corev1.Pod) []corev1.TopologySpreadConstraint {
	return slices.DeleteFunc(slices.Clone(pod.Spec.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable != corev1.DoNotSchedule
	})
}

func (s *Snapshot) spreadsOf(pod *Pod) ([]spread, error) {
	constraints := strictConstraints(pod.Pod)
	var spreads []spread
	for _, constraint := range constraints {
		selector, err := spreadSelector(constraint, pod.Labels)
		if err != nil {
			return nil, err
		}
		layoutID, l := s.spreadLayout(pod.Pod, constraint, constraints)
		// A selector for everything reads like one for nothing, and neither counts a pod.
		c := s.counter(fmt.Sprintf("%s %s %s", layoutID, pod.Namespace, selector), l, selector, func(other *Pod) bool {
			return other.Namespace == pod.Namespace && other.DeletionTimestamp == nil && !selector.Empty() &&
				selector.Matches(labels.Set(other.Labels))
		})
		lead := int(constraint.MaxSkew)
		if selector.Matches(labels.Set(pod.Labels)) {
			lead--
		}
		spreads = append(spreads, spread{
			counter:    c,
			key:        constraint.TopologyKey,
			minDomains: int(ptr.Deref(constraint.MinDomains, 1)),
			lead:       lead,
		})
	}
	return spreads, nil
}

func spreadSelector(constraint corev1.TopologySpreadConstraint, own map[string]string) (labels.Selector, error) {
	selector, err := metav1.LabelSelectorAsSelector(constraint.LabelSelector)
	if err != nil {
		return nil, err
	}
	for _, key := range constraint.MatchLabelKeys {
		if value, ok := own[key]; ok {
			same, _ := labels.SelectorFromSet(labels.Set{key: value}).Requirements()
			selector = selector.Add(same...)
		}
	}
	return selector, nil
}

// spreadLayout counts a node only if it has the keys of all the pod's constraints, and passes this one's policies.
func (s *Snapshot) spreadLayout(
	pod *corev1.Pod, constraint corev1.TopologySpreadConstraint, all []corev1.TopologySpreadConstraint,
) (string, *layout) {
	var keys []string
	for _, c := range all {
		keys = append(keys, c.TopologyKey)
	}
	var honoured corev1.Pod
	if ptr.Deref(constraint.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor {
		honoured.Spec.NodeSelector = pod.Spec.NodeSelector
		if pod.Spec.Affinity != nil {
			honoured.Spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity}
		}
	}
	honoursTaints := ptr.Deref(constraint.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor
	if honoursTaints {
		honoured.Spec.Tolerations = pod.Spec.Tolerations
	}
	id := fmt.Sprint("spread ", constraint.TopologyKey, keys, honoursTaints, fingerprint(&honoured.Spec))
	required := nodeaffinity.GetRequiredNodeAffinity(&honoured)
	return id, s.layout(id, selectedLabels(&honoured.Spec), func(node *corev1.Node) (string, bool) {
		lacks := func(key string) bool { return !labels.Set(node.Labels).Has(key) }
		if matches, _ := required.Match(node); !matches || slices.ContainsFunc(keys, lacks) {
			return "", false
		}
		if honoursTaints {
			if _, untolerated := schedulinghelpers.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, honoured.Spec.Tolerations,
				helper.DoNotScheduleTaintsFilterFunc(), s.scheduler.comparesTolerations); untolerated {
				return "", false
			}
		}
		return node.Labels[constraint.TopologyKey], true
	})
}
