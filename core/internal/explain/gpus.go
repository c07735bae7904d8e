package explain

import (
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

// GPUs counts physical GPUs. Those of a registered node are paid for whether or not a driver shows them.
type GPUs struct {
	// InUse counts a partition or a time slice as its part of a GPU.
	InUse   float64 `json:"inUse"`
	PaidFor int     `json:"paidFor"`
}

func (g *GPUs) add(more GPUs) {
	g.InUse = math.Round(100*(g.InUse+more.InUse)) / 100
	g.PaidFor += more.PaidFor
}

func (g *GPUs) cell() document.Cell {
	if g.PaidFor == 0 {
		return document.Cell{}
	}
	return document.Cell{Text: fmt.Sprintf("%v of %d", g.InUse, g.PaidFor), Meter: &document.Meter{Value: g.InUse, Max: float64(g.PaidFor)}}
}

// rememberGPUs keeps what a node showed in the last loop if a driver has withdrawn GPUs. A plugin's lower count is believed,
// since time slices count as GPUs until their labels come.
func (v *view) rememberGPUs(last *view) {
	drivers := gpu.Drivers(v.Options.GPUDrivers)
	for i := range v.nodes {
		n := &v.nodes[i]
		before := last.node(n.Name)
		if before != nil && before.Node == n.Node && len(before.devices)+len(n.devices) == 0 {
			n.gpus = before.gpus
			continue
		}
		n.gpus = drivers.Count(n.Node, n.devices, 0)
		if before != nil && before.UID == n.UID && before.gpus > n.gpus && (n.gpus == 0 || len(before.devices) > 0) {
			n.gpus = before.gpus
			n.devices = before.devices
		}
	}
}

// countGPUs has an entry for each node with GPUs.
func (v *view) countGPUs() map[*node]GPUs {
	drivers := gpu.Drivers(v.Options.GPUDrivers)
	requested, held := v.requestedGPUs(), v.heldDevices()
	all := map[*node]GPUs{}
	for i := range v.nodes {
		n := &v.nodes[i]
		paid := n.gpus
		if g := n.group; g != nil && g.template != nil && g.template.GPUs > 0 &&
			observed.SameInstanceType(n.Node, g.template.Node.Labels[corev1.LabelInstanceTypeStable]) {
			paid = g.template.GPUs
		}
		var used float64
		if offered := weigh(n.Status.Allocatable, n); offered > 0 {
			used = requested[n] / offered * float64(drivers.Count(n.Node, nil, paid))
		}
		for _, driver := range n.devices {
			var own []devices.Allocation
			for _, pool := range driver.Pools {
				own = append(own, held[poolKey{driver.Name, pool.Name}]...)
			}
			if len(own) > 0 && drivers.Has(driver.Name) {
				used += driver.Share(own) * float64(driver.Physical())
			}
		}
		if paid > 0 {
			all[n] = GPUs{InUse: math.Round(100*min(used, float64(paid))) / 100, PaidFor: paid}
		}
	}
	return all
}

func weigh(amounts corev1.ResourceList, n *node) (gpus float64) {
	for name, amount := range amounts {
		if gpu.IsResource(name) {
			gpus += float64(amount.Value()) * gpu.Weight(name, n.Labels)
		}
	}
	return gpus
}

func (v *view) requestedGPUs() map[*node]float64 {
	offering := map[string]*node{}
	for i := range v.nodes {
		if n := &v.nodes[i]; weigh(n.Status.Allocatable, n) > 0 {
			offering[n.Name] = n
		}
	}
	requested := map[*node]float64{}
	pods, _ := v.Pods.List(labels.Everything()) // a cache does not fail
	for _, pod := range pods {
		if n := offering[pod.Spec.NodeName]; n != nil && !podkind.Finished(pod) && asksForGPUs(pod, n) {
			requested[n] += weigh(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}), n)
		}
	}
	return requested
}

// asksForGPUs spares most pods the sum of their requests, which is slow.
func asksForGPUs(pod *corev1.Pod, n *node) bool {
	asks := func(c corev1.Container) bool { return weigh(c.Resources.Requests, n) > 0 }
	return slices.ContainsFunc(pod.Spec.Containers, asks) || slices.ContainsFunc(pod.Spec.InitContainers, asks)
}

type poolKey struct{ driver, pool string }

func (v *view) heldDevices() map[poolKey][]devices.Allocation {
	held := map[poolKey][]devices.Allocation{}
	if v.Claims == nil {
		return held
	}
	claims, _ := v.Claims.List(labels.Everything()) // a cache does not fail
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			continue
		}
		for _, a := range claim.Status.Allocation.Devices.Results {
			if key := (poolKey{a.Driver, a.Pool}); a.AdminAccess == nil || !*a.AdminAccess {
				held[key] = append(held[key], a)
			}
		}
	}
	return held
}
