// Package limits keeps a running total of the cluster's nodes, cores, memory and GPUs against their bounds,
// and of the nodes under each CapacityQuota.
package limits

import (
	"cmp"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

// Size is what one node counts for.
type Size struct {
	Cores, Memory, GPUs int64
	GPUType             string

	// forms has the node itself first. It is empty without quotas.
	forms []form
	// unsettled means that the node may yet get labels and resources, whether or not it is waited for.
	unsettled bool
}

// Ledger totals nodes.
type Ledger struct {
	limits    config.Limits
	drivers   gpu.Drivers
	gpuLabel  string
	now       time.Time
	templates map[string]*cacontext.TemplateNodeInfo

	nodes         int
	cores, memory int64
	gpus          map[string]int64
	quotas        []quota
}

// New totals the nodes for which counts is true.
func New(
	options config.Options, cluster *observed.Cluster, templates map[string]*cacontext.TemplateNodeInfo, counts func(*observed.Node) bool,
) *Ledger {
	l := &Ledger{
		limits:    options.Limits,
		drivers:   options.GPUDrivers,
		gpuLabel:  cluster.GPULabel,
		now:       cluster.Now,
		templates: templates,
		gpus:      map[string]int64{},
	}
	for _, q := range cluster.Quotas {
		l.quotas = append(l.quotas, quota{q, map[corev1.ResourceName]int64{}})
	}
	for _, node := range cluster.Nodes {
		if counts(node) {
			l.Add(l.NodeSize(node), 1)
		}
	}
	return l
}

func (l *Ledger) size(node *corev1.Node, gpus int) Size {
	return Size{
		Cores:   node.Status.Capacity.Cpu().Value(),
		Memory:  node.Status.Capacity.Memory().Value(),
		GPUs:    int64(gpus),
		GPUType: node.Labels[l.gpuLabel],
	}
}

// TemplateSize returns the size of a group's next node. It is zero without a template.
func (l *Ledger) TemplateSize(group *observed.Group) Size {
	if template := l.templates[group.ID()]; template != nil {
		size := l.size(template.Node, template.GPUs)
		// Nodes that get their GPU label late must not slip past the limit meanwhile.
		if size.GPUType == "" && template.Declared != nil {
			size.GPUType = template.Declared.Node.Labels[l.gpuLabel]
		}
		size.forms = l.formsOf(group)
		// A mixed group's next node may be of the declared type, and so come under that type's quotas.
		size.unsettled = template.LabelVaries(corev1.LabelInstanceTypeStable)
		return size
	}
	return Size{}
}

// GPUsOf counts a node with its group's GPUs, which are paid for whether or not a driver shows them. The template may be nil.
func GPUsOf(node *observed.Node, t *cacontext.TemplateNodeInfo, drivers gpu.Drivers) int {
	switch {
	case t == nil || !observed.SameInstanceType(node.Node, t.Node.Labels[corev1.LabelInstanceTypeStable]):
		return drivers.Count(node.Node, node.Sim.Devices(), 0)
	case t.LabelVaries(corev1.LabelInstanceTypeStable) && node.Settled && !node.Degraded && !node.Recovering:
		// The template counts as the largest of the group's types.
		return cmp.Or(drivers.Count(node.Node, node.Sim.Devices(), 0), t.GPUs)
	}
	return t.GPUs
}

// NodeSize is what a registered node counts for.
func (l *Ledger) NodeSize(node *observed.Node) Size {
	if node.Labels["type"] == "virtual-kubelet" {
		return Size{}
	}
	var own []form
	if len(l.quotas) > 0 {
		own = []form{{node.Node, node.Sim.Devices()}}
	}
	if node.Group != nil {
		if t := l.templates[node.Group.ID()]; t != nil &&
			observed.SameInstanceType(node.Node, t.Node.Labels[corev1.LabelInstanceTypeStable]) {
			size := l.size(node.Node, GPUsOf(node, t, l.drivers))
			size.GPUType = cmp.Or(size.GPUType, l.TemplateSize(node.Group).GPUType)
			size.forms = slices.Concat(own, l.formsOf(node.Group))
			size.unsettled = !node.Settled || l.now.Sub(observed.Since(node.Node)) < node.Group.Options.StartupTime
			return size
		}
	}
	size := l.size(node.Node, l.drivers.Count(node.Node, node.Sim.Devices(), 0))
	size.forms = own
	return size
}

// Add counts n more nodes, or fewer if n is negative.
func (l *Ledger) Add(size Size, n int) {
	l.nodes += n
	l.cores += size.Cores * int64(n)
	l.memory += size.Memory * int64(n)
	l.gpus[size.GPUType] += size.GPUs * int64(n)
	for _, q := range l.quotas {
		if q.covers(size) {
			for key := range q.Limits {
				q.used[key] += l.amount(size, key) * int64(n)
			}
		}
	}
}

// Bound names one resource of a quota, or of the cluster's own limits.
type Bound struct{ Quota, Resource string }

const clusterWide = "cluster-wide"

type account struct {
	Bound
	used, each int64
	bounds     config.Range
}

func (l *Ledger) accounts(size Size) []account {
	accounts := []account{
		{Bound{clusterWide, "cpu"}, l.cores, size.Cores, l.limits.Cores},
		{Bound{clusterWide, "memory"}, l.memory, size.Memory, l.limits.MemoryBytes},
	}
	if bounds, ok := l.limits.GPUs[size.GPUType]; ok {
		accounts = append(accounts, account{Bound{clusterWide, size.GPUType}, l.gpus[size.GPUType], size.GPUs, bounds})
	}
	return accounts
}

// NodeRoom returns how many more nodes --max-nodes-total allows.
func (l *Ledger) NodeRoom() int {
	if l.limits.MaxNodes <= 0 {
		return math.MaxInt32
	}
	return max(l.limits.MaxNodes-l.nodes, 0)
}

// Room returns how many more nodes of this size the resource limits allow, and the limits that allow fewer than wanted.
func (l *Ledger) Room(size Size, wanted int) (nodes int, exhausted []Bound) {
	room := int64(math.MaxInt32)
	for _, a := range append(l.accounts(size), l.quotaAccounts(size)...) {
		if a.each == 0 {
			continue
		}
		own := max(a.bounds.Max-a.used, 0) / a.each
		room = min(room, own)
		if own < int64(wanted) {
			exhausted = append(exhausted, a.Bound)
		}
	}
	return int(room), exhausted
}

// Needed returns the resources whose minimum the cluster would fall below without a node of this size.
func (l *Ledger) Needed(size Size) []string {
	var needed []string
	for _, a := range l.accounts(size) {
		if a.each > 0 && a.used-a.each < a.bounds.Min {
			needed = append(needed, a.Resource)
		}
	}
	return needed
}
