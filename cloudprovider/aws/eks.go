package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"
)

type managedName struct{ cluster, group string }

// addManaged lays what EKS says of a managed node group over the template.
func (m *modeller) addManaged(ctx context.Context, node *corev1.Node, t tags) (warnings []error) {
	name := managedName{t.labels["cluster-name"], t.labels["nodegroup-name"]}
	if name.cluster == "" || name.group == "" {
		return nil
	}
	managed, _, err := m.managed.get(ctx, name, func() (ekstypes.Nodegroup, error) {
		reply, err := m.client.eks.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: &name.cluster, NodegroupName: &name.group})
		return orZero(orZero(reply).Nodegroup), err
	})
	if err != nil {
		warnings = append(warnings, fmt.Errorf("the EKS node group %s of %s: %w", name.group, name.cluster, err))
	}
	addManagedLabels(node.Labels, managed, t)
	for _, taint := range managed.Taints {
		added := corev1.Taint{Key: aws.ToString(taint.Key), Value: aws.ToString(taint.Value), Effect: effectOf(taint.Effect)}
		if added.Key != "" && added.Effect != "" {
			node.Spec.Taints = append(slices.DeleteFunc(node.Spec.Taints, func(old corev1.Taint) bool { return old.MatchTaint(&added) }), added)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(managed.Tags)) {
		if err := addResource(node.Status.Capacity, key, managed.Tags[key]); err != nil {
			warnings = append(warnings, fmt.Errorf("skipping the EKS tag %s: %w", key, err))
		}
	}
	return warnings
}

func addManagedLabels(labels map[string]string, managed ekstypes.Nodegroup, t tags) {
	for key, value := range map[string]string{
		eksGroupLabel: aws.ToString(managed.NodegroupName), "eks.amazonaws.com/capacityType": string(managed.CapacityType),
		"amiType": string(managed.AmiType), "k8sVersion": aws.ToString(managed.Version),
	} {
		if value != "" {
			labels[key] = value
		}
	}
	if managed.DiskSize != nil {
		labels["diskSize"] = strconv.Itoa(int(*managed.DiskSize))
	}
	if _, tagged := t.labels[corev1.LabelOSStable]; !tagged && strings.HasPrefix(string(managed.AmiType), "WINDOWS_") {
		labels[corev1.LabelOSStable] = "windows"
	}
	maps.Copy(labels, managed.Labels)
}

func effectOf(effect ekstypes.TaintEffect) corev1.TaintEffect {
	switch effect {
	case ekstypes.TaintEffectNoSchedule:
		return corev1.TaintEffectNoSchedule
	case ekstypes.TaintEffectNoExecute:
		return corev1.TaintEffectNoExecute
	case ekstypes.TaintEffectPreferNoSchedule:
		return corev1.TaintEffectPreferNoSchedule
	}
	return ""
}
