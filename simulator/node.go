package simulator

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
)

// Node is a real or simulated node with everything on it. What its methods return must not be modified.
type Node struct {
	room    room
	name    string
	version int
	// addedAt is the mark just after a simulated node was added, and 0 for a real one.
	addedAt Mark
	info    *framework.NodeInfo
	pods    []*Pod
	csi     *storagev1.CSINode
	// attachable counts its pods' volumes that may come under a limit.
	attachable int
	// expectedStorage is set on a node that has yet to publish its storage capacity.
	expectedStorage *Storage

	slices []*resourcev1.ResourceSlice
	// claims are those allocated to this node alone.
	claims map[types.NamespacedName]*resourcev1.ResourceClaim
	// reader is the snapshot's.
	reader devices.Reader
	// inventory, spare and layout are derived on first use.
	inventory *devices.Inventory
	spare     *int64
	layout    *deviceLayout
	// held is derived likewise, at this version of the shared slices.
	held   []devices.Allocation
	heldAt int
}

// Name returns the node's name.
func (n *Node) Name() string { return n.name }

// Version changes with the node's object, pods, devices and claims. No two nodes have the same.
func (n *Node) Version() int { return n.version }

// Object returns the Node object as the simulation has it.
func (n *Node) Object() *corev1.Node { return n.info.Node() }

// Pods lists the pods that take room on the node, by namespace and name, and then those placed since the last Sync.
// The list is valid until they change.
func (n *Node) Pods() []*Pod { return n.pods }

// CSIDrivers lists the storage drivers that have registered on the node.
func (n *Node) CSIDrivers() []storagev1.CSINodeDriver {
	if n.csi == nil {
		return nil
	}
	return n.csi.Spec.Drivers
}

// Devices returns the DRA devices that the node alone publishes.
func (n *Node) Devices() devices.Inventory {
	if n.inventory == nil {
		n.inventory = new(n.reader.Read(n.slices))
	}
	return *n.inventory
}

// entry returns the record for a name, which may not have a Node object yet.
func (s *Snapshot) entry(name string) *Node {
	node := s.byName[name]
	if node == nil {
		node = &Node{name: name, info: framework.NewNodeInfo(), reader: s.dra.reader}
		s.byName[name] = node
	}
	return node
}

// reindex follows any change of a node, and drops a record that holds nothing.
func (s *Snapshot) reindex(node *Node) {
	s.changes++
	node.version = s.changes
	node.measureRoom()
	if node.Object() == nil && len(node.pods)+len(node.slices)+len(node.claims) == 0 && node.csi == nil {
		delete(s.byName, node.name)
	}
}

// attach puts the pod at this place in the node's list.
func (s *Snapshot) attach(node *Node, pod *Pod, i int) {
	node.pods = slices.Insert(node.pods, i, pod)
	node.info.AddPodInfo(pod.info)
	node.attachable += pod.attachable
	s.countPod(node, pod, 1)
	s.reindex(node)
}

// unlist returns the place that the pod had.
func (s *Snapshot) unlist(node *Node, pod *Pod) int {
	i := slices.Index(node.pods, pod)
	node.pods = slices.Delete(node.pods, i, i+1)
	s.countPod(node, pod, -1)
	return i
}

// detach returns the place that the pod had.
func (s *Snapshot) detach(node *Node, pod *Pod) int {
	place := s.unlist(node, pod)
	node.attachable -= pod.attachable
	delete(s.volumes.strays, node)
	// RemovePod reads each object until it finds the pod.
	infos := node.info.Pods
	i := slices.IndexFunc(infos, func(info fwk.PodInfo) bool { return info.(*framework.PodInfo) == pod.info })
	infos[0], infos[i] = infos[i], infos[0]
	ports := node.info.UsedPorts.Len()
	// The only error is a pod that is not on the node, which the lines above rule out.
	_ = node.info.RemovePod(klog.Background(), pod.Pod)
	// Ports are a set, and a pod's successor can be seen on the node before the pod has left it.
	if node.info.UsedPorts.Len() < ports {
		for _, other := range node.pods {
			for _, port := range schedulerutil.GetHostPorts(other.Pod) {
				node.info.UsedPorts.Add(port.HostIP, string(port.Protocol), port.HostPort)
			}
		}
	}
	s.reindex(node)
	return place
}

func (s *Snapshot) countVolumeClaims(pod *Pod, delta int) {
	if pod.attachable == 0 {
		return
	}
	for i := range pod.Spec.Volumes {
		if claim := pod.Spec.Volumes[i].PersistentVolumeClaim; claim != nil {
			addCount(s.volumeClaims, framework.GetNamespacedName(pod.Namespace, claim.ClaimName), delta)
		}
	}
}

// addCount changes a count, and keeps no zeros.
func addCount[K comparable, N int | int64](counts map[K]N, key K, delta N) {
	counts[key] += delta
	if counts[key] <= 0 {
		delete(counts, key)
	}
}

// SetObject replaces the node's object until the next rollback.
func (s *Snapshot) SetObject(node *Node, object *corev1.Node) {
	old := node.Object()
	s.setObject(node, object)
	s.onRollback(func() { s.setObject(node, old) })
}

// setObject takes nil for a node that is gone.
func (s *Snapshot) setObject(node *Node, object *corev1.Node) {
	s.countNode(node, -1)
	if object == nil {
		node.info.RemoveNode()
	} else {
		node.info.SetNode(object)
	}
	s.countNode(node, 1)
	s.reindex(node)
}

func (s *Snapshot) countNode(node *Node, delta int) {
	if node.Object() != nil {
		s.domainCounts.countNode(node, delta)
	}
	for _, pod := range node.pods {
		s.countPod(node, pod, delta)
	}
}

func (s *Snapshot) countPod(node *Node, pod *Pod, delta int) {
	if node.Object() != nil {
		s.domainCounts.countPod(node, pod, delta)
		s.antiAffinityIndex.count(node, pod, delta)
		s.countVolumeClaims(pod, delta)
	}
}

func (n *Node) setSlices(list []*resourcev1.ResourceSlice, inventory *devices.Inventory) {
	n.slices = list
	n.inventory = inventory
	n.spare = nil
	n.layout = nil
}

// Supplement is what a node is simulated with although it does not have it at the moment.
type Supplement struct {
	Labels    map[string]string
	Resources corev1.ResourceList
	// Devices replace any pool of the same driver and name.
	Devices    devices.Inventory
	CSIDrivers []storagev1.CSINodeDriver
}

// Supply adds to a node until the next rollback.
func (s *Snapshot) Supply(node *Node, extra Supplement) {
	object := *node.Object()
	object.Labels = merged(object.Labels, extra.Labels)
	object.Status.Capacity = merged(object.Status.Capacity, extra.Resources)
	object.Status.Allocatable = merged(object.Status.Allocatable, extra.Resources)
	s.SetObject(node, &object)

	oldSlices, oldInventory, oldCSI := node.slices, node.inventory, node.csi
	s.onRollback(func() {
		node.setSlices(oldSlices, oldInventory)
		node.csi = oldCSI
	})
	if added := extra.Devices.Slices(node.name); len(added) > 0 {
		kept := slices.DeleteFunc(slices.Clone(node.slices), func(slice *resourcev1.ResourceSlice) bool {
			return slices.ContainsFunc(added, func(a *resourcev1.ResourceSlice) bool { return poolOf(a) == poolOf(slice) })
		})
		node.setSlices(slices.Concat(kept, added), nil)
	}
	if len(extra.CSIDrivers) > 0 {
		node.csi = &storagev1.CSINode{Spec: storagev1.CSINodeSpec{Drivers: slices.Concat(node.CSIDrivers(), extra.CSIDrivers)}}
		node.csi.Name = node.name
	}
}

func merged[M ~map[K]V, K comparable, V any](base, over M) M {
	if len(over) == 0 {
		return base
	}
	result := make(M, len(base)+len(over))
	maps.Copy(result, base)
	maps.Copy(result, over)
	return result
}
