package verdacloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/api"
)

// NodePrice is the list price of the VM under its group's contract, without its volumes.
func (p *provider) NodePrice(_ context.Context, node *corev1.Node, from, to time.Time) (float64, error) {
	p.mu.Lock()
	g, _ := p.locate(node)
	p.mu.Unlock()
	if i := slices.IndexFunc(p.groups, func(g *group) bool { return g.Name() == node.Labels[groupLabel] }); g == nil && i >= 0 {
		g = p.groups[i]
	}
	name := cmp.Or(node.Labels[corev1.LabelInstanceTypeStable], node.Labels[acceleratorLabel])
	if name == "" && g == nil {
		return 0, fmt.Errorf("node %s has no group and no instance type", node.Name)
	} else if name == "" {
		name = g.spec.InstanceType
	}
	entry, err := p.currentCatalogue().find(name)
	if err != nil {
		return 0, err
	}
	price := entry.Price
	if g != nil && g.spec.IsSpot() {
		price = entry.SpotPrice
	}
	if price == 0 {
		return 0, fmt.Errorf("the catalogue gives no price for %s", name)
	}
	return float64(price) * to.Sub(from).Hours(), nil
}

// PodPrice is the pod's share of the instance type on which that share is cheapest.
func (p *provider) PodPrice(_ context.Context, pod *corev1.Pod, from, to time.Time) (float64, error) {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	spot := slices.ContainsFunc(p.groups, func(g *group) bool { return g.spec.IsSpot() })
	least := math.Inf(1)
	for _, entry := range p.currentCatalogue() {
		price := entry.Price
		if spot && entry.SpotPrice > 0 {
			price = entry.SpotPrice
		}
		if price > 0 {
			least = min(least, float64(price)*shareOf(entry, requests))
		}
	}
	if math.IsInf(least, 1) {
		return 0, errors.New("no instance type with a price has what the pod requests")
	}
	return least * to.Sub(from).Hours(), nil
}

// shareOf is the largest part that the requests take of any resource. It is infinite for one that the type lacks.
func shareOf(entry api.InstanceType, requests corev1.ResourceList) (share float64) {
	capacity := capacityOf(entry)
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, gpuResource} {
		if want, has := requests[name], capacity[name]; !want.IsZero() {
			share = max(share, want.AsApproximateFloat64()/has.AsApproximateFloat64())
		}
	}
	return share
}
