// Package cost works out what each group pays for, how much of that is idle, and why. It decides nothing and does no I/O.
package cost

import (
	"hash/maphash"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/limits"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

// Usage is what a node's real pods ask of it. It is zero for a node whose machine is not running.
type Usage struct {
	// GPUs are physical ones, which are paid for whether or not a driver shows them.
	GPUs int
	// Requested counts a partition or a time slice as its part of a GPU. It is at most GPUs.
	Requested float64

	running bool
	// empty is set for a node without GPUs that has a price and no work.
	empty bool
}

// Meter measures nodes. It remembers what is slow to work out and seldom changes.
type Meter struct {
	snapshot *simulator.Snapshot
	drivers  gpu.Drivers
	seed     maphash.Seed
	known    map[types.UID]*gpuNode
}

// gpuNode is what is remembered of a node with GPUs.
type gpuNode struct {
	// units has the physical GPUs that one of each plugin resource stands for, and offered is the weight of them all.
	// Both were worked out from object and gpus.
	units   map[corev1.ResourceName]float64
	offered float64
	object  *corev1.Node
	gpus    int
	// claimed are the GPUs that claims held when they and the devices had this hash.
	claimed float64
	hash    uint64
}

// NewMeter returns a meter for the goroutine that owns the snapshot.
func NewMeter(snapshot *simulator.Snapshot, drivers gpu.Drivers) *Meter {
	return &Meter{snapshot: snapshot, drivers: drivers, seed: maphash.MakeSeed(), known: map[types.UID]*gpuNode{}}
}

// Measure returns the usage of each of the cluster's nodes, in their order. It must precede planning, which moves pods.
func (m *Meter) Measure(cluster *observed.Cluster, templates map[string]*cacontext.TemplateNodeInfo) []Usage {
	usage, expendable, withGPUs := make([]Usage, len(cluster.Nodes)), m.expendablePods(), 0
	for i, node := range cluster.Nodes {
		if !isRunning(node) {
			continue
		}
		var template *cacontext.TemplateNodeInfo
		if node.Group != nil {
			template = templates[node.Group.ID()]
		}
		known := m.known[node.UID]
		gpus := m.count(node, template, known)
		if gpus == 0 {
			usage[i] = Usage{running: true, empty: template != nil && template.Price.Known && !node.HasWork()}
			continue
		}
		if known == nil {
			known = &gpuNode{}
			m.known[node.UID] = known
		}
		withGPUs++
		known.follow(node.Node, gpus, m.drivers)
		requested := m.claimed(node, known)
		// Where DRA serves the plugin's resource, a request shows in a claim as well.
		if requested == 0 || known.offered > 0 {
			requested += known.requestedBy(node.Sim.Pods()) + known.requestedBy(expendable[node.Name])
		}
		usage[i] = Usage{running: true, GPUs: known.gpus, Requested: min(requested, float64(known.gpus))}
	}
	if len(m.known) > withGPUs {
		maps.DeleteFunc(m.known, func(uid types.UID, known *gpuNode) bool {
			node := cluster.Node(known.object.Name)
			return node == nil || node.UID != uid
		})
	}
	return usage
}

// count lets GPUs outlast their driver also where no template speaks for the node. A plugin's lower count is believed,
// since time slices count as GPUs until their labels come.
func (m *Meter) count(node *observed.Node, template *cacontext.TemplateNodeInfo, known *gpuNode) int {
	if template != nil && template.GPUs == 0 {
		template = nil
	}
	gpus := limits.GPUsOf(node, template, m.drivers)
	if known != nil && (gpus == 0 || template == nil && known.offered == 0) {
		return max(gpus, known.gpus)
	}
	return gpus
}

// isRunning takes a Node that has outlived its machine by the silence of its kubelet.
func isRunning(node *observed.Node) bool {
	if !node.Leaving {
		return node.State != observed.Suspended
	}
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// expendablePods lists by node those that may hold GPUs, although they take no room in the simulation.
func (m *Meter) expendablePods() map[string][]*simulator.Pod {
	pods := map[string][]*simulator.Pod{}
	for pod := range m.snapshot.Unplaced() {
		if len(pod.Requests().Extended) > 0 && pod.Spec.NodeName != "" && !podkind.Finished(pod.Pod) {
			pods[pod.Spec.NodeName] = append(pods[pod.Spec.NodeName], pod)
		}
	}
	return pods
}

// follow scales the plugin's resources so that all of them together are the GPUs that it shows. Time slices need no label for that.
func (n *gpuNode) follow(object *corev1.Node, gpus int, drivers gpu.Drivers) {
	if n.object == object && n.gpus == gpus {
		return
	}
	n.object = object
	n.gpus = gpus
	n.units = map[corev1.ResourceName]float64{}
	n.offered = 0
	for name, amount := range object.Status.Capacity {
		if gpu.IsResource(name) {
			n.units[name] = gpu.Weight(name, object.Labels)
			n.offered += n.units[name] * float64(amount.Value())
		}
	}
	if n.offered == 0 {
		return // pods keep their GPUs while the plugin is away
	}
	shown := float64(drivers.Count(object, nil, gpus))
	for name := range n.units {
		n.units[name] *= shown / n.offered
	}
}

func (n *gpuNode) requestedBy(pods []*simulator.Pod) (gpus float64) {
	if len(n.units) == 0 {
		return 0
	}
	for _, pod := range pods {
		// A nominated pod takes room in the simulation, and has no GPU yet.
		if extended := pod.Requests().Extended; len(extended) > 0 && pod.Spec.NodeName != "" {
			for name, amount := range extended {
				gpus += n.units[name] * float64(amount)
			}
		}
	}
	return gpus
}

// claimed returns the physical GPUs that claims hold. Weighing them is slow, so it is repeated only after a change.
func (m *Meter) claimed(node *observed.Node, known *gpuNode) float64 {
	inventory := node.Sim.Devices()
	var hash uint64
	for _, driver := range inventory {
		if m.drivers.Has(driver.Name) {
			hash += maphash.String(m.seed, driver.Shape) + m.snapshot.AllocationHash(driver)
		}
	}
	// Without a driver's pools, the hash does not follow the claims.
	if hash == 0 || hash != known.hash {
		held := slices.DeleteFunc(slices.Clone(m.snapshot.Held(node.Sim)), func(a devices.Allocation) bool { return !m.drivers.Has(a.Driver) })
		known.hash = hash
		known.claimed = weigh(inventory, held)
	}
	return known.claimed
}

// weigh counts a device that is held and no longer published as one of its driver's average size, or else as a GPU.
func weigh(inventory devices.Inventory, held []devices.Allocation) (gpus float64) {
	byDriver := map[string][]devices.Allocation{}
	for _, a := range held {
		byDriver[a.Driver] = append(byDriver[a.Driver], a)
	}
	for name, own := range byDriver {
		driver := inventory.Driver(name)
		if driver.Count == 0 {
			gpus += float64(len(own))
			continue
		}
		gpus += driver.Share(own) * float64(driver.Physical()) * float64(driver.Count+driver.Hidden(own)) / float64(driver.Count)
	}
	return gpus
}
