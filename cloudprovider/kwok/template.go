package kwok

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	annotationPrefix      = "cluster-autoscaler.kwok.nodegroup/"
	nameAnnotation        = annotationPrefix + "name"
	fakeAnnotation        = "kwok.x-k8s.io/node"
	metricsPathAnnotation = "metrics.k8s.io/resource-metrics-path"
	providerTaint         = "kwok-provider"
	suffixLength          = 5
)

// stateTaints tell what is happening to one node, not what kind of node it is.
var stateTaints = []string{
	cloudprovider.DeletionTaint, "DeletionCandidateOfClusterAutoscaler", cloudprovider.SteeringTaint, cloudprovider.FillLastTaint,
	corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable, corev1.TaintNodeOutOfService,
	corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeNetworkUnavailable,
	"node.cloudprovider.kubernetes.io/uninitialized", "node.cloudprovider.kubernetes.io/shutdown",
}

func isFake(node *corev1.Node) bool { return node.Annotations[fakeAnnotation] == "fake" }

// annotation reads one of the provider's annotations, whose key may be in any letter case.
func annotation(node *corev1.Node, key string) string {
	if value, ok := node.Annotations[key]; ok {
		return value
	}
	for _, other := range slices.Sorted(maps.Keys(node.Annotations)) {
		if strings.EqualFold(other, key) {
			return node.Annotations[other]
		}
	}
	return ""
}

// newTemplate copies the source without its identity and its passing state.
func newTemplate(id string, source *corev1.Node, skipTaint bool) *corev1.Node {
	node := source.DeepCopy()
	node.TypeMeta = metav1.TypeMeta{}
	node.ObjectMeta = metav1.ObjectMeta{Labels: node.Labels, Annotations: node.Annotations}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, fakeAnnotation, "fake")
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, nameAnnotation, id)
	rename(node, "kwok-fake-"+source.Name)

	spec, status := &node.Spec, &node.Status
	spec.PodCIDR = ""
	spec.PodCIDRs = nil
	spec.Unschedulable = false
	spec.Taints = slices.DeleteFunc(spec.Taints, func(t corev1.Taint) bool { return slices.Contains(stateTaints, t.Key) })
	taint := corev1.Taint{Key: providerTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule}
	if !skipTaint && !slices.ContainsFunc(spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
		spec.Taints = append(spec.Taints, taint)
	}

	status.Addresses, status.VolumesAttached, status.VolumesInUse = nil, nil, nil
	status.NodeInfo.KubeletVersion = "fake"
	status.Conditions = slices.DeleteFunc(status.Conditions, causesTaint)
	if len(status.Allocatable) == 0 {
		status.Allocatable = status.Capacity.DeepCopy()
	} else if len(status.Capacity) == 0 {
		status.Capacity = status.Allocatable.DeepCopy()
	}
	return node
}

// causesTaint is true of a condition for which the control plane would put a state taint back.
func causesTaint(condition corev1.NodeCondition) bool {
	switch condition.Type {
	case corev1.NodeReady:
		return condition.Status != corev1.ConditionTrue
	case corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable:
		return condition.Status != corev1.ConditionFalse
	}
	return false
}

// checkTemplate finds at the start the slips that would make the API server refuse every node.
func checkTemplate(node *corev1.Node) error {
	labels := maps.Clone(node.Labels)
	delete(labels, corev1.LabelHostname)
	if errs := metavalidation.ValidateLabels(labels, field.NewPath("metadata", "labels")); len(errs) > 0 {
		return errs.ToAggregate()
	}
	for _, taint := range node.Spec.Taints {
		if _, err := kit.AddTaint(nil, taint); err != nil {
			return err
		}
	}
	return nil
}

func rename(node *corev1.Node, name string) {
	node.Name = name
	node.Spec.ProviderID = Name + ":" + name
	metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelHostname, name)
}

func newNode(template *corev1.Node, name string) *corev1.Node {
	node := template.DeepCopy()
	rename(node, name)
	node.Annotations[metricsPathAnnotation] = "/metrics/nodes/" + name + "/metrics/resource"
	// A node's age counts from when it became Ready.
	now := metav1.Now()
	for i := range node.Status.Conditions {
		condition := &node.Status.Conditions[i]
		condition.LastHeartbeatTime = now
		condition.LastTransitionTime = now
	}
	return node
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// namePrefix starts names that are valid both for a Node and in its hostname label.
func namePrefix(id string) string {
	const room = validation.LabelValueMaxLength - suffixLength - len("-")
	if len(id) > room || len(validation.IsDNS1123Subdomain(id)) > 0 {
		id = notInName.ReplaceAllString(strings.ToLower(id), "-")
		id = strings.Trim(id[:min(len(id), room)], "-")
	}
	return cmp.Or(id, Name) + "-"
}
