package workload

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1defaults "k8s.io/kubernetes/pkg/apis/core/v1"
	corev1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"k8s.io/autoscaler/cluster-autoscaler/core/dump"
)

// PodSet is some like pods of a workload.
type PodSet struct {
	// Prefix and an ordinal from First on make a pod's name.
	Prefix       string
	First, Count int
	// Template is shared and must not change. Labels are what the controller adds.
	Template *corev1.PodTemplateSpec
	Labels   labels.Set
	// OwnClaims are templates for a claim for each pod. SharedClaims are mounted by all, and made if the input lacks them.
	OwnClaims, SharedClaims []corev1.PersistentVolumeClaim

	annotations labels.Set
	// podGroup names one of Kubernetes' own.
	podGroup string
	// exclusive has the topology domains that the pods share with their group and nobody else.
	exclusive []exclusiveDomain
	// kept counts the running pods that were taken off Count.
	kept int
	// outsideGang is for pods that are in no gang of the whole workload.
	outsideGang bool
}

// exclusiveDomain has no effect without a topology key. The pods of a group have one value of groupLabel.
type exclusiveDomain struct{ topologyKey, groupLabel string }

// Pod returns a pod of the set, without a name and reduced like a dumped one.
func (s *PodSet) Pod() *corev1.Pod {
	pod := &corev1.Pod{Spec: *s.Template.Spec.DeepCopy()}
	pod.Labels = labels.Merge(s.Template.Labels, s.Labels)
	pod.Annotations = labels.Merge(s.Template.Annotations, s.annotations)
	if s.podGroup != "" {
		pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &s.podGroup}
	}
	for _, domain := range s.exclusive {
		if domain.topologyKey != "" {
			domain.require(pod)
		}
	}
	dump.Reduce(pod)
	return pod
}

func (d exclusiveDomain) require(pod *corev1.Pod) {
	affinity := cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	affinity.PodAffinity = cmp.Or(affinity.PodAffinity, &corev1.PodAffinity{})
	affinity.PodAntiAffinity = cmp.Or(affinity.PodAntiAffinity, &corev1.PodAntiAffinity{})
	pod.Spec.Affinity = affinity
	add := func(terms *[]corev1.PodAffinityTerm, operator metav1.LabelSelectorOperator) {
		selector := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: d.groupLabel, Operator: metav1.LabelSelectorOpExists},
			{Key: d.groupLabel, Operator: operator, Values: []string{pod.Labels[d.groupLabel]}},
		}}
		*terms = append(*terms, corev1.PodAffinityTerm{TopologyKey: d.topologyKey, LabelSelector: selector})
	}
	add(&affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, metav1.LabelSelectorOpIn)
	add(&affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, metav1.LabelSelectorOpNotIn)
}

// keep takes the running pods that belong to the set off its count, and returns the others.
func (s *PodSet) keep(running []*corev1.Pod) []*corev1.Pod {
	var wanted *corev1.Pod
	return slices.DeleteFunc(running, func(pod *corev1.Pod) bool {
		if s.Count == 0 || labels.Conflicts(s.Labels, pod.Labels) {
			return false
		}
		if wanted == nil {
			wanted = (&PodSet{Template: s.Template}).Pod()
			corev1defaults.SetObjectDefaults_Pod(wanted)
		}
		if !madeFrom(&pod.Spec, &wanted.Spec) {
			return false
		}
		s.Count--
		s.kept++
		return true
	})
}

// madeFrom allows for what admission adds to a pod: containers, tolerations, selectors, and requests for CPU and memory.
func madeFrom(pod, template *corev1.PodSpec) bool {
	for _, wanted := range template.Containers {
		if !slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
			return c.Name == wanted.Name && equality.Semantic.DeepDerivative(wanted.Resources, c.Resources) &&
				devicesIn(wanted.Resources.Requests) == devicesIn(c.Resources.Requests)
		}) {
			return false
		}
	}
	placement := func(spec *corev1.PodSpec) corev1.PodSpec {
		return corev1.PodSpec{NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Resources: spec.Resources}
	}
	return equality.Semantic.DeepDerivative(placement(template), placement(pod)) &&
		equality.Semantic.DeepEqual(template.ResourceClaims, pod.ResourceClaims)
}

// devicesIn sums the extended resources.
func devicesIn(resources corev1.ResourceList) (sum float64) {
	for name, amount := range resources {
		if corev1helper.IsExtendedResourceName(name) {
			sum += amount.AsApproximateFloat64()
		}
	}
	return sum
}
