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

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

type managedName struct{ cluster, group string }

var taintEffects = map[ekstypes.TaintEffect]corev1.TaintEffect{
	ekstypes.TaintEffectNoSchedule:       corev1.TaintEffectNoSchedule,
	ekstypes.TaintEffectNoExecute:        corev1.TaintEffectNoExecute,
	ekstypes.TaintEffectPreferNoSchedule: corev1.TaintEffectPreferNoSchedule,
}

// addManaged lays what EKS says of a managed node group over the group's own tags.
func (m *modeller) addManaged(ctx context.Context, t *tags, warn func(error)) {
	name := managedName{t.labels["cluster-name"], t.labels["nodegroup-name"]}
	if name.cluster == "" || name.group == "" {
		return
	}
	managed, _ := m.managed.Get(ctx, name, func() (ekstypes.Nodegroup, error) {
		input := &eks.DescribeNodegroupInput{ClusterName: &name.cluster, NodegroupName: &name.group}
		reply, err := m.client.eks.DescribeNodegroup(ctx, input)
		warn(err)
		return orZero(orZero(reply).Nodegroup), err
	})
	labels := map[string]string{
		eksGroupLabel: aws.ToString(managed.NodegroupName), "eks.amazonaws.com/capacityType": string(managed.CapacityType),
		"amiType": string(managed.AmiType), "k8sVersion": aws.ToString(managed.Version),
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	if managed.DiskSize != nil {
		labels["diskSize"] = strconv.Itoa(int(*managed.DiskSize))
	}
	if _, tagged := t.labels[corev1.LabelOSStable]; !tagged && strings.HasPrefix(string(managed.AmiType), "WINDOWS_") {
		labels[corev1.LabelOSStable] = "windows"
	}
	maps.Copy(t.labels, labels)
	maps.Copy(t.labels, managed.Labels)
	for _, taint := range managed.Taints {
		added := corev1.Taint{Key: aws.ToString(taint.Key), Value: aws.ToString(taint.Value), Effect: taintEffects[taint.Effect]}
		t.taints, _ = kit.AddTaint(t.taints, added) // EKS has checked it
	}
	for _, key := range slices.Sorted(maps.Keys(managed.Tags)) {
		if err := t.addResource(key, managed.Tags[key]); err != nil {
			warn(fmt.Errorf("skipping the EKS tag %s: %w", key, err))
		}
	}
}
