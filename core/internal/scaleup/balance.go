package scaleup

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
)

// placeLabels differ between groups that are otherwise the same.
var placeLabels = []string{
	corev1.LabelHostname, corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
	corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion,
	"beta.kubernetes.io/fluentd-ds-ready", "kops.k8s.io/instancegroup",
}

// sharers returns the group, and the alike groups that may grow and take all of its pods.
func (p *packing) sharers(g *candidate, takesAll func(*candidate) bool) []*candidate {
	options := p.options.ScaleUp.Balancing
	if g.alike == nil {
		g.alike = []*candidate{g}
		for _, other := range p.groups {
			if options.Enabled && other != g && other.template != nil && !g.Options.ZeroOrMax && !other.Options.ZeroOrMax &&
				alike(g.template, other.template, options) {
				g.alike = append(g.alike, other)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(g.alike), func(other *candidate) bool { return p.limit(other) == 0 || !takesAll(other) })
}

// sharedLimit returns how many nodes these groups may get together.
func (p *packing) sharedLimit(groups []*candidate) (limit int) {
	for _, g := range groups {
		limit += p.limit(g)
	}
	if p.ledger == nil {
		return limit
	}
	allowed, _ := p.ledger.Room(p.nodeSize(groups[0]), 1)
	return min(limit, allowed, p.ledger.NodeRoom())
}

// alike reports whether two groups may share an order. It also compares DRA devices, which are capacity by another name.
func alike(a, b *cacontext.TemplateNodeInfo, options config.Balancing) bool {
	if len(options.Labels) > 0 {
		return !slices.ContainsFunc(options.Labels, func(key string) bool {
			x, inA := a.Node.Labels[key]
			y, inB := b.Node.Labels[key]
			return !inA || !inB || x != y
		})
	}
	x, y := &a.NodeTemplate, &b.NodeTemplate
	if !a.Origin.Learned || !b.Origin.Learned {
		// A group that has never had a node is not different for what it could not have learned.
		x = cmp.Or(a.Declared, x)
		y = cmp.Or(b.Declared, y)
	}
	differs := func(key string) bool {
		inX, hasX := x.Node.Labels[key]
		inY, hasY := y.Node.Labels[key]
		namesZone := inX != "" && inX == x.Node.Labels[corev1.LabelTopologyZone] && inY == y.Node.Labels[corev1.LabelTopologyZone]
		return (inX != inY || hasX != hasY) && !namesZone && !a.LabelVaries(key) && !b.LabelVaries(key) &&
			!slices.Contains(placeLabels, key) && !slices.Contains(options.IgnoredLabels, key) && !cacontext.IsRackLabel(key)
	}
	for _, labels := range []map[string]string{x.Node.Labels, y.Node.Labels} {
		for key := range labels {
			if differs(key) {
				return false
			}
		}
	}
	return sameSize(x, y, options)
}

func sameSize(a, b *simulator.NodeTemplate, options config.Balancing) bool {
	x, y := a.Node.Status, b.Node.Status
	return slices.EqualFunc(a.Devices, b.Devices, func(x, y devices.Driver) bool {
		return x.Name == y.Name && x.Missing(y, 0).Count == 0 && y.Missing(x, 0).Count == 0
	}) &&
		within(amounts(x.Capacity), amounts(y.Capacity), 0, options.MemoryRatio) &&
		within(amounts(x.Allocatable), amounts(y.Allocatable), options.AllocatableRatio, options.AllocatableRatio) &&
		within(free(a), free(b), options.FreeRatio, options.FreeRatio)
}

// amounts leaves out zeros, which a kubelet reports and a provider does not declare.
func amounts(list corev1.ResourceList) map[corev1.ResourceName]float64 {
	result := map[corev1.ResourceName]float64{}
	for name, amount := range list {
		if !amount.IsZero() {
			result[name] = amount.AsApproximateFloat64()
		}
	}
	return result
}

func free(template *simulator.NodeTemplate) map[corev1.ResourceName]float64 {
	left := amounts(template.Node.Status.Allocatable)
	for _, daemon := range template.DaemonPods {
		for name, amount := range amounts(resourcehelper.PodRequests(daemon.Pod, resourcehelper.PodResourcesOptions{})) {
			left[name] -= amount
		}
	}
	return left
}

func within(a, b map[corev1.ResourceName]float64, ratio, memoryRatio float64) bool {
	for name, x := range a {
		allowed := ratio
		if name == corev1.ResourceMemory {
			allowed = memoryRatio
		}
		if y, ok := b[name]; !ok || math.Abs(x-y) > allowed*math.Abs(max(x, y)) {
			return false
		}
	}
	return len(a) == len(b)
}
