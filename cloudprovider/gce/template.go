package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	gpuLabel      = "cloud.google.com/gke-accelerator"
	draLabel      = "cloud.google.com/gke-gpu-dra-driver"
	diskZoneLabel = "topology.gke.io/zone"

	mib, gib = 1 << 20, 1 << 30
)

// model is what a MIG's configuration says. It is immutable.
type model struct {
	settings settings
	bulk     bool
	// template is nil if it would be a guess.
	template *cloudprovider.Template
}

// remodel fails while the instance template is out of reach, since it holds the group's options.
// A template that may not be read, or is gone, leaves the defaults.
func (g *group) remodel(ctx context.Context, mig *compute.InstanceGroupManager) error {
	m := &model{bulk: isBulk(mig)}
	properties, err := g.provider.client.instanceTemplate(ctx, mainTemplate(mig))
	if err != nil && !isDenied(err) {
		return err
	}
	if err == nil {
		var h *hints
		if h, err = parseKubeEnv(kubeEnvOf(mig, properties)); err == nil {
			m.template, err = g.declare(ctx, mig, properties, h)
		}
		m.settings = h.settings
		g.provider.Warn(ctx, "The kube-env of a managed instance group needs correcting", g.ref.id(), h.problems...)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	g.provider.Warn(ctx, "A managed instance group has no template, and grows only on the model of its own nodes", g.ref.id(), err)
	g.model.Store(m)
	return nil
}

// mainTemplate is that of the version without a size of its own, which takes the instances that the canary does not.
// The API may give it a calculated size. A canary of size zero looks the same in the SDK, so the larger one wins.
func mainTemplate(mig *compute.InstanceGroupManager) string {
	url, most := mig.InstanceTemplate, int64(-1)
	for _, version := range mig.Versions {
		if size := version.TargetSize; size == nil {
			return version.InstanceTemplate
		} else if size.Fixed == 0 && size.Percent == 0 && size.Calculated > most {
			url = version.InstanceTemplate
			most = size.Calculated
		}
	}
	return url
}

func kubeEnvOf(mig *compute.InstanceGroupManager, properties *compute.InstanceProperties) string {
	if text, patched := orZero(orZero(mig.AllInstancesConfig).Properties).Metadata["kube-env"]; patched {
		return text
	}
	for _, item := range orZero(properties.Metadata).Items {
		if item.Key == "kube-env" {
			return orZero(item.Value)
		}
	}
	return ""
}

func (g *group) declare(
	ctx context.Context, mig *compute.InstanceGroupManager, properties *compute.InstanceProperties, h *hints,
) (*cloudprovider.Template, error) {
	if h.os != "linux" && h.os != "windows" {
		return nil, fmt.Errorf("os is %q in kube-env, and neither linux nor windows", h.os)
	}
	machine, err := g.smallestType(ctx, preferredTypes(mig, properties))
	if err != nil {
		return nil, err
	}
	if h.arch == "" && machine.Architecture == "ARM64" {
		h.arch = "arm64"
	}
	shape := kit.Shape{CPUs: machine.GuestCpus, MemoryBytes: h.usableMemory(machine.MemoryMb * mib)}
	if shape.DiskBytes, err = h.usableStorage(properties.Disks, machine); err != nil {
		return nil, err
	}
	labels := map[string]string{}
	gpuType, gpus := gpusOf(properties, machine)
	if gpus > 0 {
		labels[gpuLabel] = gpuType
	}
	maps.Copy(labels, h.labels)
	maps.Copy(labels, map[string]string{
		corev1.LabelOSStable: h.os, corev1.LabelArchStable: cmp.Or(h.arch, "amd64"), corev1.LabelInstanceTypeStable: machine.Name,
		corev1.LabelTopologyRegion: regionOf(g.ref.zone), corev1.LabelTopologyZone: g.ref.zone, diskZoneLabel: g.ref.zone,
	})
	shape.GPUs = gpus
	template := &cloudprovider.Template{
		Node: shape.Node(labels, h.taints, h.extended), StaticPods: []*corev1.Pod{cloudprovider.KubeProxy()},
		PassingTaints: []string{"cloud.google.com/impending-node-termination"},
	}
	status := &template.Node.Status
	if labels[draLabel] == "true" && gpus > 0 {
		delete(status.Capacity, kit.NvidiaGPU)
		template.Slices = []*resourcev1.ResourceSlice{kit.GPUSlice("template", "gpu.nvidia.com", gpus)}
		g.provider.gpuCounts.Put(gpuMachine{machine.Name, labels[gpuLabel]}, gpus)
	}
	status.Allocatable = h.allocatable(status.Capacity)
	return template, nil
}

// preferredTypes returns the machine types that the MIG tries first.
func preferredTypes(mig *compute.InstanceGroupManager, properties *compute.InstanceProperties) (names []string) {
	byRank := map[int64][]string{}
	for _, selection := range orZero(mig.InstanceFlexibilityPolicy).InstanceSelections {
		byRank[selection.Rank] = append(byRank[selection.Rank], selection.MachineTypes...)
	}
	if len(byRank) == 0 {
		return []string{properties.MachineType}
	}
	return byRank[slices.Min(slices.Collect(maps.Keys(byRank)))]
}

var customType = regexp.MustCompile(`^(?:[a-z0-9]+-)?custom-(\d{1,4}|micro|small|medium)-(\d{1,9})(?:-ext)?$`)

func (g *group) smallestType(ctx context.Context, names []string) (*compute.MachineType, error) {
	var machines []*compute.MachineType
	for _, name := range names {
		machine, err := g.provider.client.machineType(ctx, g.ref.zoneRef, name)
		// A custom type's name has its size. Only the API knows its GPUs and architecture, so that is asked first.
		if parts := customType.FindStringSubmatch(name); err != nil && parts != nil {
			cpus, _ := strconv.ParseInt(parts[1], 10, 64) // the shared-core sizes are words, and have two
			memory, _ := strconv.ParseInt(parts[2], 10, 64)
			machine = &compute.MachineType{Name: name, GuestCpus: cmp.Or(cpus, 2), MemoryMb: memory}
		} else if err != nil {
			return nil, fmt.Errorf("reading machine type %s: %w", name, err)
		}
		machines = append(machines, machine)
	}
	return slices.MinFunc(machines, func(a, b *compute.MachineType) int {
		return cmp.Or(cmp.Compare(a.GuestCpus, b.GuestCpus), cmp.Compare(a.MemoryMb, b.MemoryMb), strings.Compare(a.Name, b.Name))
	}), nil
}

// gpusOf never adds the machine type's GPUs to the template's, which may repeat them.
func gpusOf(properties *compute.InstanceProperties, machine *compute.MachineType) (gpuType string, gpus int64) {
	add := func(accelerator string, count int64) {
		if name := path.Base(accelerator); strings.HasPrefix(name, "nvidia-") && count > 0 {
			gpuType = name
			gpus += count
		}
	}
	for _, attached := range properties.GuestAccelerators {
		add(attached.AcceleratorType, attached.AcceleratorCount)
	}
	if gpus == 0 {
		for _, builtIn := range machine.Accelerators {
			add(builtIn.GuestAcceleratorType, builtIn.GuestAcceleratorCount)
		}
	}
	return gpuType, gpus
}

// usableMemory takes off the kernel's share, by upstream's figures for Google's images.
func (h *hints) usableMemory(raw int64) int64 {
	if h.os == "windows" {
		return raw
	}
	kernel := float64(raw/64+16*mib) + min(0.00175*float64(raw), 248*mib)
	if raw > 3*gib {
		kernel += 64 * mib
	}
	if raw <= 8*gib {
		kernel += 8 * mib
	}
	if h.distribution == "ubuntu" {
		kernel += 4 * mib
	} else if h.arch == "arm64" {
		kernel *= 0.9971
	}
	return max(raw-int64(kernel), 0)
}

// usableStorage takes off the share of the system and the file system, likewise. It is zero if the size is unknown.
func (h *hints) usableStorage(disks []*compute.AttachedDisk, machine *compute.MachineType) (int64, error) {
	const usualSSD = 375
	var boot float64
	var ssds []int64
	for _, disk := range disks {
		size := cmp.Or(orZero(disk.InitializeParams).DiskSizeGb, disk.DiskSizeGb)
		if disk.Type == "SCRATCH" {
			ssds = append(ssds, cmp.Or(size, usualSSD))
		} else if disk.Boot {
			boot = float64(size * gib)
		}
	}
	if len(ssds) == 0 {
		ssds = slices.Repeat([]int64{usualSSD}, int(orZero(machine.BundledLocalSsds).PartitionCount))
	}
	if h.localSSDs > len(ssds) {
		return 0, fmt.Errorf("ephemeral_storage_local_ssd_count is %d in kube-env, but a VM has %d local SSDs", h.localSSDs, len(ssds))
	} else if h.localSSDs > 0 {
		return usableSSDs(ssds[:h.localSSDs]), nil
	}
	_, declared := h.extended[corev1.ResourceEphemeralStorage]
	system := min(0.001*boot, 100*mib)
	switch {
	case h.bootDiskBlocked || declared:
		return 0, nil
	case boot == 0:
		h.problems = append(h.problems, errors.New("the boot disk has no diskSizeGb, so declare ephemeral-storage in extended_resources"))
	case h.os == "windows":
		system = 0.1233 * gib
	case h.distribution == "ubuntu":
		system += 0.03083*boot + 0.171*gib
	case h.arch == "arm64":
		system += 0.015635*boot + 4.148*gib + 64*mib
	default:
		system += 0.015635*boot + 4.148*gib
	}
	return int64(max(boot-system, 0)), nil
}

func usableSSDs(sizes []int64) (bytes int64) {
	for _, size := range sizes {
		bytes += size * gib
	}
	switch n := int64(len(sizes)); {
	case n <= 8:
		return bytes - (1+6*n)*gib
	case n <= 16:
		return bytes - 50*gib
	}
	return bytes - 75*gib
}

func (h *hints) allocatable(capacity corev1.ResourceList) corev1.ResourceList {
	allocatable := capacity.DeepCopy()
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if left, has := allocatable[name]; has {
			evicted := h.thresholds[name].bytes + int64(h.thresholds[name].share*left.AsApproximateFloat64())
			left.Sub(h.reserved[name])
			left.Sub(*resource.NewQuantity(evicted, left.Format))
			if left.Sign() < 0 {
				left.Set(0)
			}
			allocatable[name] = left
		}
	}
	return allocatable
}
