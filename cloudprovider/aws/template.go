package aws

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// modeller builds templates from groups' settings, and never from their instances. Only Refresh uses it.
type modeller struct {
	client         *client
	catalogue      *catalogue
	configurations *cache[string, string]
	templates      *cache[templateVersion, launchData]
	images         *cache[string, platform]
	matches        *cache[matchQuery, instanceType]
	managed        *cache[managedName, ekstypes.Nodegroup]
}

func newModeller(client *client, staticTypes bool) (*modeller, error) {
	const lifetime = 20 * time.Minute
	catalogue, err := newCatalogue(client, staticTypes)
	return &modeller{
		client: client, catalogue: catalogue,
		configurations: newCache[string, string](lasting[string](lifetime)),
		templates:      newCache[templateVersion, launchData](templateVersion.lifetime),
		images:         newCache[string, platform](lasting[string](lifetime)),
		matches:        newCache[matchQuery, instanceType](lasting[matchQuery](lifetime)),
		managed:        newCache[managedName, ekstypes.Nodegroup](lasting[managedName](6 * time.Minute)),
	}, err
}

func (m *modeller) model(ctx context.Context, d description) (template *cloudprovider.Template, warnings []error, err error) {
	if d.firstZone() == "" {
		return nil, nil, errors.New("the group has no availability zone")
	}
	t, err := m.machineOf(ctx, d.asg)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range typeOverrides(d.asg) {
		if other, ok := m.catalogue.types[name]; ok && (other.vCPUs < t.vCPUs || other.memoryMiB < t.memoryMiB || other.gpus < t.gpus) {
			warnings = append(warnings, fmt.Errorf("it is modelled on its first instance type, %s, but %s is smaller", t.name, name))
		}
	}
	node := &corev1.Node{}
	node.Labels = map[string]string{
		corev1.LabelArchStable: t.kubernetesArchitecture(), corev1.LabelOSStable: "linux", corev1.LabelInstanceTypeStable: t.name,
		corev1.LabelTopologyRegion: m.client.region, corev1.LabelTopologyZone: d.firstZone(), ebsZoneLabel: d.firstZone(),
	}
	node.Status.Capacity = corev1.ResourceList{
		corev1.ResourcePods:   *resource.NewQuantity(110, resource.DecimalSI),
		corev1.ResourceCPU:    *resource.NewQuantity(t.vCPUs, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(t.memoryMiB<<20, resource.BinarySI),
		nvidiaGPU:             *resource.NewQuantity(0, resource.DecimalSI),
	}
	if name := t.gpuResource(); name != "" {
		node.Status.Capacity[name] = *resource.NewQuantity(t.gpus, resource.DecimalSI)
	}
	maps.Copy(node.Labels, d.tags.labels)
	maps.Copy(node.Status.Capacity, d.tags.resources)
	node.Spec.Taints = slices.Clone(d.tags.taints)
	warnings = append(warnings, m.addManaged(ctx, node, d.tags)...)
	node.Status.Allocatable = node.Status.Capacity.DeepCopy()
	return &cloudprovider.Template{Node: node, StaticPods: []*corev1.Pod{cloudprovider.KubeProxy()}}, warnings, nil
}

func (m *modeller) machineOf(ctx context.Context, asg *types.AutoScalingGroup) (instanceType, error) {
	if configuration := asg.LaunchConfigurationName; configuration != nil {
		name, err := m.configuredType(ctx, *configuration)
		if err != nil {
			return instanceType{}, err
		}
		return m.catalogue.find(ctx, name)
	}
	if names := typeOverrides(asg); len(names) > 0 {
		return m.catalogue.find(ctx, names[0])
	}
	var shapes []shape
	for _, source := range sourcesOf(asg) {
		s, err := m.shapeOfSource(ctx, source)
		if err != nil {
			return instanceType{}, err
		}
		shapes = append(shapes, s)
	}
	if len(shapes) == 0 {
		return instanceType{}, errors.New("the group has neither a launch configuration nor a launch template")
	}
	smallest := slices.MinFunc(shapes, func(a, b shape) int { return a.compare(b.instanceType) })
	if asg.MixedInstancesPolicy != nil {
		return smallest.promised(), nil
	}
	return smallest.instanceType, nil
}
