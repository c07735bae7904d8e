package gce

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// The Compute API has no prices. These general rates, in dollars an hour, only rank groups.
const (
	cpuRate, gibRate, gpuRate = 0.033174, 0.004446, 0.70
	spotShare                 = 0.21
)

type gpuMachine struct{ machineType, gpuType string }

func (p *provider) PricesOnlyRank() {}

func (p *provider) NodePrice(_ context.Context, node *corev1.Node, from, to time.Time) (float64, error) {
	machine, gpus := hourlyPrice(node.Status.Capacity)
	if node.Labels["cloud.google.com/gke-spot"] == "true" || node.Labels["cloud.google.com/gke-preemptible"] == "true" {
		machine *= spotShare
	}
	if gpus == 0 {
		devices, _ := p.gpuCounts.Peek(gpuMachine{node.Labels[corev1.LabelInstanceTypeStable], node.Labels[gpuLabel]})
		gpus = gpuRate * float64(devices)
	}
	return (machine + gpus) * to.Sub(from).Hours(), nil
}

func (p *provider) PodPrice(_ context.Context, pod *corev1.Pod, from, to time.Time) (float64, error) {
	machine, gpus := hourlyPrice(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
	return (machine + gpus) * to.Sub(from).Hours(), nil
}

func hourlyPrice(resources corev1.ResourceList) (machine, gpus float64) {
	count := resources[kit.NvidiaGPU]
	machine = cpuRate*resources.Cpu().AsApproximateFloat64() + gibRate*resources.Memory().AsApproximateFloat64()/gib
	return machine, gpuRate * count.AsApproximateFloat64()
}
