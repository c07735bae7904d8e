package coreweave

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	p := g.provider
	p.mu.RLock()
	pool, index := g.pool, p.index
	p.mu.RUnlock()

	if err := p.checkTemplate(pool, index); err != nil {
		return nil, err
	}
	machine, inTable := p.instanceTypes[pool.instanceType]
	template := &cloudprovider.Template{
		Node:          declaredNode(pool, machine),
		PassingTaints: []string{"node.coreweave.cloud/evict", "node.coreweave.cloud/reserved"},
		// CKS has every pod without GPUs tolerate the first, and the second is only a preference.
		HarmlessTaints: []string{"is_cpu_compute", "is_gpu"},
	}
	if donor := index.donors[pool.instanceType]; donor != nil {
		template.Borrowed = borrow(donor, pool, inTable)
	}
	return template, nil
}

// checkTemplate returns ErrNoTemplate, with the reason, where a template would be a guess.
func (p *provider) checkTemplate(pool *pool, index nodeIndex) error {
	if !pool.described {
		return fmt.Errorf("%w: spec.instanceType, spec.nodeLabels or spec.nodeTaints is faulty", cloudprovider.ErrNoTemplate)
	}
	if _, inTable := p.instanceTypes[pool.instanceType]; !inTable && index.donors[pool.instanceType] == nil {
		return fmt.Errorf("%w: instance type %q is not in the built-in table, and no healthy node has it",
			cloudprovider.ErrNoTemplate, pool.instanceType)
	}
	return nil
}

// declaredNode has no capacity and no architecture for a type that the table lacks.
func declaredNode(pool *pool, machine instanceType) *corev1.Node {
	labels := map[string]string{
		corev1.LabelOSStable:           "linux",
		corev1.LabelInstanceTypeStable: pool.instanceType,
		typeLabel:                      pool.instanceType,
		poolUIDLabel:                   string(pool.uid),
		poolNameLabel:                  pool.name,
	}
	maps.Copy(labels, machine.labels)
	maps.Copy(labels, pool.labels)
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: labels},
		Spec:       corev1.NodeSpec{Taints: slices.Clone(pool.taints)},
		Status: corev1.NodeStatus{
			Capacity:    machine.capacity.DeepCopy(),
			Allocatable: machine.capacity.DeepCopy(),
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// borrow takes only what the instance type decides, since the donor may belong to any pool.
func borrow(donor *corev1.Node, pool *pool, inTable bool) cloudprovider.Borrowed {
	labels := map[string]string{}
	for key, value := range donor.Labels {
		ofTheType := strings.HasPrefix(key, gpuLabelPrefix) || key == cpuLabel || (key == corev1.LabelArchStable && !inTable)
		if _, setByPool := pool.labels[key]; ofTheType && !setByPool {
			labels[key] = value
		}
	}
	resources := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage, corev1.ResourcePods}
	// The donor's pool may offer its GPUs through MIG or DRA, so the table's count is the better one.
	if !inTable {
		resources = append(resources, gpuResource)
	}
	return cloudprovider.Borrowed{
		Labels:      labels,
		Capacity:    pick(donor.Status.Capacity, resources),
		Allocatable: pick(donor.Status.Allocatable, resources),
	}
}

func pick(from corev1.ResourceList, names []corev1.ResourceName) corev1.ResourceList {
	picked := corev1.ResourceList{}
	for _, name := range names {
		if quantity := from[name]; !quantity.IsZero() {
			picked[name] = quantity.DeepCopy()
		}
	}
	return picked
}
