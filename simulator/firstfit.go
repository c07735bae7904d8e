package simulator

import (
	"context"
	"slices"
)

// FirstFit places pods on the first node of a list that takes them, and does not ask a node twice about a
// monotone class. It is valid only while no pod leaves those nodes.
type FirstFit struct {
	snapshot *Snapshot
	nodes    []*Node
	// refused counts, per class, the nodes at the head of the list that have refused it.
	refused map[Class]int
}

// NewFirstFit starts a search over these nodes.
func (s *Snapshot) NewFirstFit(nodes []*Node) *FirstFit {
	return &FirstFit{snapshot: s, nodes: slices.Clone(nodes), refused: map[Class]int{}}
}

// Add appends a node to the list.
func (f *FirstFit) Add(node *Node) { f.nodes = append(f.nodes, node) }

// Exclude takes a node out of the search until the next rollback. Pods may then leave it.
func (f *FirstFit) Exclude(node *Node) {
	if i := slices.Index(f.nodes, node); i >= 0 {
		f.nodes[i] = nil
		f.snapshot.onRollback(func() { f.nodes[i] = node })
	}
}

// Place returns the node that took the pod, or nil. A rollback of the placement also rolls the search back.
func (f *FirstFit) Place(ctx context.Context, pod *Pod, class Class) *Node {
	skipped := f.refused[class]
	rest := f.nodes[skipped:]
	if len(rest) == 0 {
		return nil
	}
	i, _ := f.snapshot.placeOnFirst(ctx, pod, rest)
	if class.monotone && i > 0 {
		f.refused[class] = skipped + i
		f.snapshot.onRollback(func() { f.refused[class] = skipped })
	}
	if i == len(rest) {
		return nil
	}
	return rest[i]
}
