package verdacloud

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/api"
)

const (
	groupLabel       = "verda.com/node-group"
	acceleratorLabel = "verda.com/accelerator"
	clusterLabel     = "verda.com/cluster"
	locationLabel    = "verda.com/location"

	gpuResource corev1.ResourceName = "nvidia.com/gpu"
)

// graceModel matches the GPUs that come with an Arm processor.
var graceModel = regexp.MustCompile(`(?i)GH200|GB200|GB300`)

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	entry, err := g.provider.currentCatalogue().find(g.spec.InstanceType)
	switch {
	case errors.Is(err, errUnknownType):
		return nil, fmt.Errorf("%w: %w", cloudprovider.ErrNoTemplate, err)
	case err != nil:
		return nil, err // not ErrNoTemplate, so that the core keeps the declaration that it has
	case entry.CPU.Cores == 0 || entry.Memory.Gigabytes == 0:
		return nil, fmt.Errorf("%w: the catalogue gives no size for %s", cloudprovider.ErrNoTemplate, entry.Name)
	}
	labels := map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", corev1.LabelInstanceTypeStable: entry.Name}
	if graceModel.MatchString(entry.Model + " " + entry.Name) {
		labels[corev1.LabelArchStable] = "arm64"
	}
	// The cloud controller manager sets these, and only the template style is sure to have one.
	if len(g.spec.Locations) == 1 && !g.provider.settings.Script.PassesProviderID() {
		for _, key := range []string{corev1.LabelTopologyRegion, corev1.LabelTopologyZone, locationLabel} {
			labels[key] = strings.ToLower(g.spec.Locations[0])
		}
	}
	maps.Copy(labels, g.kubeletLabels(entry.Name))
	capacity := capacityOf(entry)
	capacity[corev1.ResourcePods] = *resource.NewQuantity(110, resource.DecimalSI)
	capacity[corev1.ResourceEphemeralStorage] = *resource.NewQuantity(g.spec.OSGigabytes*9e8, resource.DecimalSI)
	return &cloudprovider.Template{Node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "asg-" + g.Name(), Labels: labels},
		Spec:       corev1.NodeSpec{Taints: slices.Clone(g.spec.Taints)},
		Status: corev1.NodeStatus{Capacity: capacity, Allocatable: capacity.DeepCopy(),
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}}, nil
}

func capacityOf(entry api.InstanceType) corev1.ResourceList {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(entry.CPU.Cores), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(entry.Memory.Gigabytes*(1<<30)), resource.BinarySI),
	}
	if entry.GPU.Count > 0 {
		capacity[gpuResource] = *resource.NewQuantity(int64(entry.GPU.Count), resource.DecimalSI)
	}
	return capacity
}

// kubeletLabels are those that the start-up script is given.
func (g *group) kubeletLabels(instanceType string) map[string]string {
	labels := maps.Clone(g.spec.Labels)
	labels[groupLabel] = g.Name()
	if g.spec.HasGPUs() {
		labels[acceleratorLabel] = instanceType
	}
	if cluster := g.provider.settings.ClusterName; cluster != "" {
		labels[clusterLabel] = cluster
	}
	return labels
}

func (g *group) labelsFlag(instanceType string) string {
	var pairs []string
	for key, value := range g.kubeletLabels(instanceType) {
		pairs = append(pairs, key+"="+value)
	}
	slices.Sort(pairs)
	return strings.Join(pairs, ",")
}

func (g *group) taintsFlag() string {
	var taints []string
	for _, taint := range g.spec.Taints {
		taints = append(taints, taint.ToString())
	}
	return strings.Join(taints, ",")
}
