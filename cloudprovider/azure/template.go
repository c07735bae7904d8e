package azure

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	aksPrefix     = "kubernetes.azure.com/"
	diskZoneLabel = "topology.disk.csi.azure.com/zone"
)

// model is a scale set's next VM, as its settings describe it.
type model struct {
	groupID       string
	template      *cloudprovider.Template
	shape         kit.Shape
	spot, windows bool
	// sizes are all that the set may launch. shape is that of the smallest.
	sizes []kit.Shape
}

func (p *provider) newModel(ctx context.Context, groupID string, d *description) (*model, error) {
	profile := orZero(orZero(d.set.Properties).VirtualMachineProfile)
	disk := orZero(profile.StorageProfile).OSDisk
	sizes := p.sizesOf(ctx, d.set)
	m := &model{
		groupID: groupID,
		shape:   smallest(sizes),
		sizes:   sizes,
		spot:    slices.Contains([]armcompute.VirtualMachinePriorityTypes{"Spot", "Low"}, orZero(profile.Priority)),
		windows: orZero(profile.OSProfile).WindowsConfiguration != nil || orZero(orZero(disk).OSType) == "Windows",
	}
	if m.shape.CPUs == 0 && (d.declared.resources.Cpu().IsZero() || d.declared.resources.Memory().IsZero()) {
		return nil, fmt.Errorf("its size %q is unknown, and it has no resource tags for cpu and memory", m.shape.InstanceType)
	}
	m.shape.CPUs = cmp.Or(int64(orZero(orZero(orZero(profile.HardwareProfile).VMSizeProperties).VCPUsAvailable)), m.shape.CPUs)
	m.shape.DiskBytes = int64(orZero(orZero(disk).DiskSizeGB)) << 30
	m.shape.Arch = cmp.Or(m.shape.Arch, "amd64")
	m.shape.Region = regionOf(d.set)
	m.shape.Zone = "0"
	builtIn := map[string]string{corev1.LabelOSStable: "linux", diskZoneLabel: ""}
	if len(d.set.Zones) > 0 {
		lowest := slices.MinFunc(d.set.Zones, func(a, b *string) int { return strings.Compare(orZero(a), orZero(b)) })
		m.shape.Zone = m.shape.Region + "-" + orZero(lowest)
		builtIn[diskZoneLabel] = m.shape.Zone
	}
	if m.windows {
		builtIn[corev1.LabelOSStable] = "windows"
	}
	node := m.shape.Node(builtIn, d.declared.taints, d.declared.resources)
	for _, resources := range []corev1.ResourceList{node.Status.Capacity, node.Status.Allocatable} {
		if _, has := resources[kit.NvidiaGPU]; !has {
			resources[kit.NvidiaGPU] = resource.MustParse("0")
		}
	}
	labels := maps.Clone(d.declared.plainLabels)
	maps.Copy(labels, node.Labels)
	for beta, stable := range map[string]string{
		"beta.kubernetes.io/os": corev1.LabelOSStable, "beta.kubernetes.io/arch": corev1.LabelArchStable,
		corev1.LabelInstanceType:          corev1.LabelInstanceTypeStable,
		corev1.LabelFailureDomainBetaZone: corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion,
	} {
		labels[beta] = cmp.Or(d.declared.labels[stable], labels[stable])
	}
	if p.settings.predictLabels {
		predictLabels(labels, d.set.Tags, disk, node.Status.Capacity)
	}
	maps.Copy(labels, d.declared.labels)
	node.Labels = labels
	m.template = &cloudprovider.Template{Node: node, StaticPods: []*corev1.Pod{cloudprovider.KubeProxy()}}
	return m, nil
}

// regionOf also reads a location that is spelt for display, such as "East US".
func regionOf(set scaleSet) string {
	return strings.ToLower(strings.ReplaceAll(orZero(set.Location), " ", ""))
}

func (p *provider) sizesOf(ctx context.Context, set scaleSet) []kit.Shape {
	mix := orZero(orZero(set.Properties).SKUProfile).VMSizes
	if len(mix) == 0 {
		return []kit.Shape{p.findSize(ctx, regionOf(set), orZero(orZero(set.SKU).Name))}
	}
	var shapes []kit.Shape
	for _, size := range mix {
		shapes = append(shapes, p.findSize(ctx, regionOf(set), orZero(orZero(size).Name)))
	}
	return shapes
}

func smallest(shapes []kit.Shape) kit.Shape {
	return slices.MinFunc(shapes, func(a, b kit.Shape) int {
		return cmp.Or(cmp.Compare(a.GPUs, b.GPUs), cmp.Compare(a.CPUs, b.CPUs), cmp.Compare(a.MemoryBytes, b.MemoryBytes))
	})
}

// predictLabels adds those that AKS gives a node.
func predictLabels(labels map[string]string, tags tags, disk *armcompute.VirtualMachineScaleSetOSDisk, capacity corev1.ResourceList) {
	predict := func(key, value string) {
		if value != "" {
			labels[key] = value
			labels[aksPrefix+key] = value
		}
	}
	predict("agentpool", cmp.Or(tags.get("aks-managed-poolName"), tags.get("poolName")))
	if disk != nil {
		predict("storagetier", string(orZero(orZero(disk.ManagedDisk).StorageAccountType)))
		predict("storageprofile", "managed")
		if orZero(orZero(disk.DiffDiskSettings).Option) == armcompute.DiffDiskOptionsLocal {
			predict("storageprofile", "ephemeral")
		}
	}
	if gpus := capacity[kit.NvidiaGPU]; !gpus.IsZero() {
		predict("accelerator", "nvidia")
	}
}
