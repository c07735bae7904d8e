package trim

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// nodes remembers the resources of recent nodes, which each loop reads of all of them.
type nodes struct {
	mu    sync.Mutex
	sizes recent[corev1.NodeStatus]
}

func (n *nodes) trim(node *corev1.Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	node.Status.Images = nil
	size := &corev1.NodeStatus{Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable}
	size = n.sizes.share(size, size.Marshal)
	node.Status.Capacity = size.Capacity
	node.Status.Allocatable = size.Allocatable
}
