package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
)

// needs is what a pod asks of a node. It puts figures and names to the scheduler's refusals, which have none, and finds
// the plain causes for which a pod would not fit a group that the loop did not try. Finding none does not mean that it fits.
type needs struct {
	*view
	pod      *corev1.Pod
	requests corev1.ResourceList
}

func (v *view) needsOf(pod *corev1.Pod) *needs {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	maps.DeleteFunc(requests, func(name corev1.ResourceName, amount resource.Quantity) bool {
		return amount.IsZero() || v.servedByDRA(name)
	})
	return &needs{v, pod, requests}
}

// freeOnNewNode returns what the DaemonSets leave of a template.
func freeOnNewNode(template *cacontext.TemplateNodeInfo) corev1.ResourceList {
	free := template.Node.Status.Allocatable.DeepCopy()
	for _, daemon := range template.DaemonPods {
		for name, taken := range resourcehelper.PodRequests(daemon.Pod, resourcehelper.PodResourcesOptions{}) {
			if left, has := free[name]; has {
				left.Sub(taken)
				free[name] = left
			}
		}
	}
	return free
}

// misfits has a sentence for each cause.
func (n *needs) misfits(g *group) []string {
	if g.template == nil {
		return nil
	}
	return slices.Concat(n.lackedResources(g), n.lackedLabels(g), n.untoleratedTaints(g), n.lackedDevices(g))
}

func (n *needs) lackedResources(g *group) (causes []string) {
	for _, name := range slices.Sorted(maps.Keys(n.requests)) {
		if asked, free := n.requests[name], g.free()[name]; asked.Cmp(free) > 0 {
			causes = append(causes, shortfall(name, asked, free, "a new node has"))
		}
	}
	return causes
}

func shortfall(name corev1.ResourceName, asked, free resource.Quantity, holder string) string {
	wanted, had := amountText(name, asked), amountText(name, free)
	if wanted == had {
		wanted, had = asked.String(), free.String()
	}
	if isBytes(name) {
		wanted += " of"
	}
	if free.Sign() <= 0 {
		had = "none"
	}
	return fmt.Sprintf("It asks for %s %s, and %s %s free.", wanted, name, holder, had)
}

func (n *needs) lackedLabels(g *group) (causes []string) {
	node := g.template.ExampleNode()
	has := func(key string) string {
		if key == corev1.LabelHostname || slices.Contains(g.template.OwnLabels, key) {
			return "a value that cannot be known beforehand"
		} else if value, ok := node.Labels[key]; ok {
			return key + "=" + value
		}
		return "no such label"
	}
	for _, key := range slices.Sorted(maps.Keys(n.pod.Spec.NodeSelector)) {
		if value, ok := node.Labels[key]; !ok || value != n.pod.Spec.NodeSelector[key] {
			causes = append(causes, fmt.Sprintf("It selects %s=%s, and a new node has %s.", key, n.pod.Spec.NodeSelector[key], has(key)))
		}
	}
	affinity := n.pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return causes
	}
	meets := func(terms ...corev1.NodeSelectorTerm) bool {
		// Malformed terms match nothing.
		met, _ := schedulinghelpers.MatchNodeSelectorTerms(node, &corev1.NodeSelector{NodeSelectorTerms: terms})
		return met
	}
	terms := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	if meets(terms...) {
		return causes
	}
	for _, term := range terms {
		for _, r := range term.MatchExpressions {
			if !meets(corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{r}}) {
				wanted := strings.TrimSuffix(fmt.Sprintf("%s %s [%s]", r.Key, r.Operator, some(r.Values)), " []")
				causes = append(causes, fmt.Sprintf("Its node affinity asks for %s, and a new node has %s.", wanted, has(r.Key)))
			}
		}
		if len(term.MatchFields) > 0 {
			causes = append(causes, "Its node affinity names particular nodes.")
		}
	}
	return slices.Compact(causes)
}

func (n *needs) untoleratedTaints(g *group) (causes []string) {
	for _, taint := range g.template.Node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!schedulinghelpers.TolerationsTolerateTaint(logr.Discard(), n.pod.Spec.Tolerations, &taint, true) {
			causes = append(causes, "It does not tolerate the taint "+taint.ToString()+".")
		}
	}
	return causes
}

// isBarred reports whether the verdict is about the group's state or a limit, so that it says nothing about the fit.
func isBarred(verdict scaleup.Verdict) bool {
	bars := []string{scaleup.ReasonMaxSize, scaleup.ReasonBackoff, scaleup.ReasonNotReady, scaleup.ReasonNodeLimit}
	return slices.ContainsFunc(verdict.Reasons, func(reason string) bool {
		return slices.Contains(bars, reason) || strings.HasPrefix(reason, "exceeded quota")
	})
}

// remarks adds to the summary of a refusal what no group has, and the groups whose limit it would be no use to raise.
func (n *needs) remarks(verdicts []scaleup.Verdict) (remarks []string) {
	groups := slices.DeleteFunc(slices.Clone(n.groups), func(g *group) bool { return g.template == nil })
	if len(groups) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(n.requests)) {
		var most resource.Quantity
		for _, g := range groups {
			if free := g.free()[name]; free.Cmp(most) > 0 {
				most = free
			}
		}
		if asked := n.requests[name]; asked.Cmp(most) > 0 {
			remarks = append(remarks, shortfall(name, asked, most, "the largest new node has"))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(n.pod.Spec.NodeSelector)) {
		value := n.pod.Spec.NodeSelector[key]
		if !slices.ContainsFunc(groups, func(g *group) bool { own, has := g.template.Node.Labels[key]; return has && own == value }) {
			remarks = append(remarks, fmt.Sprintf("No group's new node has the label %s=%s.", key, value))
		}
	}
	if len(remarks) > 0 {
		return remarks
	}
	var hopeless []string
	for _, verdict := range verdicts {
		if g := n.byID[verdict.Group.ID()]; isBarred(verdict) && len(n.misfits(g)) > 0 {
			hopeless = append(hopeless, g.name)
		}
	}
	if len(hopeless) > 0 {
		remarks = append(remarks, "It would not fit a new node of "+some(hopeless)+" anyway.")
	}
	return remarks
}
