package oci

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"
	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	taintutil "k8s.io/kubernetes/pkg/util/taints"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	faultDomainLabel = "oci.oraclecloud.com/fault-domain"
	storageTag       = "cluster-autoscaler/node-ephemeral-storage"

	// Pods are taken to get nine tenths of the boot volume, after systemGB for its other partitions.
	leastBootVolumeGB, systemGB = 50, 12
)

// These are matched against a shape's name and its description.
var (
	armShape = regexp.MustCompile(`(?i)\.Standard\.A\d+\.|\.GB\d+|ampere|grace|neoverse`)
	// An OCPU is two CPUs, but on A1 and Grace.
	singleThreadShape = regexp.MustCompile(`(?i)\.A1\.|\.GB\d+|grace`)
	amdGPUShape       = regexp.MustCompile(`(?i)\.MI\d+|\bAMD\b`)
)

var taintsFlag = regexp.MustCompile(`(?:^|\s)--?register-with-taints(?:=|\s+)(\S+)`)

// launchSettings is how a pool sets up its next instance. What is zero is not set.
type launchSettings struct {
	compartment, shape, availabilityDomain string
	faultDomains                           []string
	ocpus, memoryGB                        float32
	vcpus, maxPods                         int
	bootVolumeGB                           int64
	storageTag, kubeletArgs, gpuTaintValue string
	labels                                 map[string]string
	pods                                   []*corev1.Pod
}

// shapes holds the shapes of each compartment.
type shapes struct {
	client *client
	// listing lets the pools of a compartment share one list.
	listing *semaphore.Weighted
	cache   kit.Cache[string, []core.Shape]
}

func newShapes(client *client) *shapes {
	return &shapes{client, semaphore.NewWeighted(1), kit.Cache[string, []core.Shape]{Lifetime: time.Hour, Retry: retryTime}}
}

func (s *shapes) find(ctx context.Context, compartment, name string) (core.Shape, error) {
	if err := s.listing.Acquire(ctx, 1); err != nil {
		return core.Shape{}, err
	}
	defer s.listing.Release(1)
	all, err := s.cache.Get(ctx, compartment, func() ([]core.Shape, error) {
		return allPages(func(page *string) ([]core.Shape, *string, error) {
			reply, err := read(ctx, s.client.compute.ListShapes,
				core.ListShapesRequest{CompartmentId: &compartment, Limit: new(pageSize), Page: page})
			return reply.Items, reply.OpcNextPage, err
		})
	})
	if err != nil {
		return core.Shape{}, fmt.Errorf("listing shapes: %w", err)
	}
	if i := slices.IndexFunc(all, func(shape core.Shape) bool { return orZero(shape.Shape) == name }); i >= 0 {
		return all[i], nil
	}
	return core.Shape{}, fmt.Errorf("the compartment has no shape %q", name)
}

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	return g.template.Load(), nil
}

func (g *group) model(ctx context.Context, d *description) {
	template, err := g.buildTemplate(ctx, d)
	g.provider.Warn(ctx, "A pool has no template, and grows only on the model of its own nodes", g.id, err)
	if ctx.Err() == nil {
		g.template.Store(template)
	}
}

func (g *group) buildTemplate(ctx context.Context, d *description) (*cloudprovider.Template, error) {
	s, err := g.provider.service.launchSettings(ctx, d)
	if err != nil {
		return nil, err
	}
	listed, err := g.provider.shapes.find(ctx, s.compartment, s.shape)
	// A flexible shape without GPUs is described well enough by the pool's own settings.
	if err != nil && (s.ocpus == 0 && s.vcpus == 0 || s.memoryGB == 0 || strings.Contains(s.shape, ".GPU")) {
		return nil, err
	}
	shape := s.size(listed)
	if parts := strings.Split(d.id, "."); len(parts) > 3 {
		shape.Region = parts[3]
	}
	taints, err := kubeletTaints(s.kubeletArgs)
	if err != nil {
		return nil, fmt.Errorf("--register-with-taints in kubelet-extra-args: %w", err)
	}
	gpuTaint := corev1.Taint{Key: string(shape.GPUResource), Value: s.gpuTaintValue, Effect: corev1.TaintEffectNoSchedule}
	if shape.GPUs > 0 && !taintutil.TaintExists(taints, &gpuTaint) {
		taints = append(taints, gpuTaint)
	}
	resources := corev1.ResourceList{}
	if s.maxPods > 0 {
		resources[corev1.ResourcePods] = *resource.NewQuantity(int64(s.maxPods), resource.DecimalSI)
	}
	if shape.GPUs == 0 {
		resources[kit.NvidiaGPU] = resource.MustParse("0")
	}
	if storage, valid := kit.ParseAmount(strings.ReplaceAll(s.storageTag, " ", "")); valid {
		resources[corev1.ResourceEphemeralStorage] = storage
	} else if s.storageTag != "" {
		g.provider.Warn(ctx, "A pool's tag is ignored", g.id, fmt.Errorf("%s=%q is no quantity such as 100Gi", storageTag, s.storageTag))
	}
	return &cloudprovider.Template{Node: shape.Node(s.nodeLabels(shape), taints, resources), StaticPods: s.pods}, nil
}

// size fills the gaps in the settings from the listed shape, which may be empty.
func (s launchSettings) size(listed core.Shape) kit.Shape {
	processor, threads := s.shape+" "+orZero(listed.ProcessorDescription), float32(2)
	if singleThreadShape.MatchString(processor) {
		threads = 1
	}
	ocpus, memoryGB := cmp.Or(s.ocpus, float32(s.vcpus)/threads, orZero(listed.Ocpus)), orZero(listed.MemoryInGBs)
	if usual := orZero(listed.Ocpus); ocpus != usual {
		memoryGB = ocpus * cmp.Or(orZero(orZero(listed.MemoryOptions).DefaultPerOcpuInGBs), memoryGB/max(usual, 1), 1)
	}
	shape := kit.Shape{
		InstanceType: s.shape, Zone: zoneOf(s.availabilityDomain), Arch: "amd64",
		CPUs: int64(ocpus * threads), MemoryBytes: int64(float64(cmp.Or(s.memoryGB, memoryGB)) * (1 << 30)),
		DiskBytes: (max(s.bootVolumeGB, leastBootVolumeGB) - systemGB) << 30 / 10 * 9,
		GPUs:      int64(orZero(listed.Gpus)), GPUResource: kit.NvidiaGPU,
	}
	if armShape.MatchString(processor) {
		shape.Arch = "arm64"
	}
	if amdGPUShape.MatchString(s.shape + " " + orZero(listed.GpuDescription)) {
		shape.GPUResource = "amd.com/gpu"
	}
	return shape
}

// nodeLabels lays the built-in labels, in both their forms, over the pool's own.
func (s launchSettings) nodeLabels(shape kit.Shape) labels.Set {
	builtIn := shape.Node(nil, nil, nil).Labels
	for stable, beta := range map[string]string{
		corev1.LabelArchStable: "beta.kubernetes.io/arch", corev1.LabelOSStable: "beta.kubernetes.io/os",
		corev1.LabelInstanceTypeStable: corev1.LabelInstanceType,
		corev1.LabelTopologyRegion:     corev1.LabelFailureDomainBetaRegion, corev1.LabelTopologyZone: corev1.LabelFailureDomainBetaZone,
	} {
		if value, set := builtIn[stable]; set {
			builtIn[beta] = value
		}
	}
	if len(s.faultDomains) > 0 {
		builtIn[faultDomainLabel] = s.faultDomains[0]
	}
	return labels.Merge(s.labels, builtIn)
}

// kubeletTaints takes the last use of the flag, as the kubelet does.
func kubeletTaints(args string) ([]corev1.Taint, error) {
	matches := taintsFlag.FindAllStringSubmatch(strings.NewReplacer(`"`, "", "'", "").Replace(args), -1)
	if len(matches) == 0 {
		return nil, nil
	}
	taints, _, err := taintutil.ParseTaints(strings.Split(matches[len(matches)-1][1], ","))
	return taints, err
}

// zoneOf drops the tenancy's prefix from an availability domain such as Uocm:PHX-AD-1.
func zoneOf(availabilityDomain string) string {
	return availabilityDomain[strings.IndexByte(availabilityDomain, ':')+1:]
}

func systemPod(name, cpu string) *corev1.Pod {
	pod := cloudprovider.KubeProxy()
	pod.Name = name
	pod.Spec.Containers[0].Name = name
	pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse(cpu)
	return pod
}
