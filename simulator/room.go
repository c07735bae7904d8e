package simulator

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// size is an amount of CPU and memory.
type size struct{ milliCPU, memory int64 }

func (s size) holds(need size) bool { return need.milliCPU <= s.milliCPU && need.memory <= s.memory }

// room is what a node has left. It is never negative, since a node that is overcommitted still takes a pod that asks for none.
type room struct {
	size
	pods int
}

func (n *Node) measureRoom() {
	has, used := n.info.Allocatable, n.info.Requested
	n.room = room{size{max(has.MilliCPU-used.MilliCPU, 0), max(has.Memory-used.Memory, 0)}, max(has.AllowedPodNumber-len(n.pods), 0)}
}

// RoomOf returns the CPU and memory that the DaemonSets leave on a new node.
func (s *Snapshot) RoomOf(template *NodeTemplate) (milliCPU, memory int64) {
	has := template.Node.Status.Allocatable
	milliCPU, memory = has.Cpu().MilliValue(), has.Memory().Value()
	for _, daemon := range template.DaemonPods {
		requests := s.newPod(daemon.Pod).requests
		milliCPU -= requests.MilliCPU
		memory -= requests.Memory
	}
	return max(milliCPU, 0), max(memory, 0)
}

func (p *Pod) size() size { return size{p.requests.MilliCPU, p.requests.Memory} }

// leastSize is the room without which the plugins refuse the pod.
func (s *Snapshot) leastSize(pod *Pod) size {
	if !s.scheduler.checksRoom {
		return size{}
	}
	return pod.size()
}

// demand is the least that a pod needs of a node besides CPU and memory. It spares the plugins the nodes that are plainly
// too full, and never admits a pod by itself.
type demand struct {
	pods    int
	scalars []scalar
}

type scalar struct {
	name   corev1.ResourceName
	amount int64
	// served means that a DeviceClass serves the resource on nodes that do not advertise it.
	served bool
}

func (s *Snapshot) demandOf(pod *Pod) demand {
	if !s.scheduler.checksRoom {
		return demand{}
	}
	d := demand{pods: 1}
	for name, amount := range pod.requests.Extended {
		if amount > 0 {
			d.scalars = append(d.scalars, scalar{name, amount, s.dra.classByResource.GetDeviceClass(name) != nil})
		}
	}
	return d
}

// exceeds reports whether the node cannot have room.
func (d *demand) exceeds(node *Node) bool {
	if d.pods > node.room.pods {
		return true
	}
	for _, want := range d.scalars {
		has := node.info.Allocatable.ScalarResources[want.name]
		if (has > 0 || !want.served) && want.amount > has-node.info.Requested.ScalarResources[want.name] {
			return true
		}
	}
	return false
}

// least returns how many of a node's own devices the claims have yet to get, at least.
func (wants *podDevices) least() (count int64) {
	if wants == nil || !wants.ownOnly {
		return 0
	}
	for _, choices := range wants.needs {
		count += max(slices.MinFunc(choices, func(a, b deviceChoice) int { return cmp.Compare(a.count, b.count) }).count, 1)
	}
	return count
}

// spareDevices returns how many more allocations the node's own devices can take, at most.
func (n *Node) spareDevices() int64 {
	const plenty = 1 << 32
	if n.spare != nil {
		return *n.spare
	}
	var spare int64
	for _, slice := range n.slices {
		for i := range slice.Spec.Devices {
			spare++
			if ptr.Deref(slice.Spec.Devices[i].AllowMultipleAllocations, false) {
				spare += plenty
			}
		}
	}
	held := sets.New[*resourcev1.Device]()
	for _, claim := range n.claims {
		for _, a := range exclusive(claim) {
			if a.ShareID == nil {
				held.Insert(n.Devices().Driver(a.Driver).Device(a.Pool, a.Device))
			}
		}
	}
	spare -= int64(held.Delete(nil).Len())
	n.spare = &spare
	return spare
}
