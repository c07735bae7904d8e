package scaledown

import (
	"context"
	"slices"

	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// search finds places for evicted pods. Among the candidates it tries first those that have most of what the pod needs most of,
// so that fewer nodes run out of CPU with memory to spare, or the reverse.
type search struct {
	snapshot              *simulator.Snapshot
	load                  load
	cpuFirst, memoryFirst *simulator.FirstFit
}

func newSearch(snapshot *simulator.Snapshot, nodes []*simulator.Node, candidates []*Unneeded) search {
	s := search{snapshot: snapshot, load: loadOf(candidates)}
	richInMemory := map[*simulator.Node]bool{}
	for _, node := range candidates {
		if !node.mustStay() {
			richInMemory[node.Sim] = s.load.sizeOf(node.Sim).isMostlyMemory()
		}
	}
	preferring := func(memory bool) *simulator.FirstFit {
		isLast := func(node *simulator.Node) bool {
			rich, mayGo := richInMemory[node]
			return mayGo && rich != memory
		}
		sorted := slices.Clone(nodes)
		slices.SortStableFunc(sorted, func(a, b *simulator.Node) int { return compareBools(isLast(a), isLast(b)) })
		return snapshot.NewFirstFit(sorted)
	}
	s.cpuFirst = preferring(false)
	s.memoryFirst = preferring(true)
	return s
}

func (s search) exclude(node *simulator.Node) {
	s.cpuFirst.Exclude(node)
	s.memoryFirst.Exclude(node)
}

// tooLarge returns the largest of the pods if no node has room for it.
func (s search) tooLarge(pods []*simulator.Pod) *simulator.Pod {
	if len(pods) == 0 {
		return nil
	}
	if largest := slices.MinFunc(pods, largestFirst); !s.cpuFirst.HasRoom(largest) {
		return largest
	}
	return nil
}

func (s search) place(ctx context.Context, pod *simulator.Pod) bool {
	nodes := s.cpuFirst
	if s.load.share(pod.Requests().MilliCPU, pod.Requests().Memory).isMostlyMemory() {
		nodes = s.memoryFirst
	}
	return nodes.Place(ctx, pod, s.snapshot.ClassOf(pod)) != nil
}
