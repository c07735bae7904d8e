package scaledown

import (
	"cmp"
	"slices"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// sortCandidates puts first what saves most for each eviction. The nodes at the end take the others' pods, and stay.
func sortCandidates(candidates []*Unneeded, templates map[string]*cacontext.TemplateNodeInfo) {
	slices.SortStableFunc(candidates, func(a, b *Unneeded) int {
		return cmp.Or(cmp.Compare(len(a.review.Move), len(b.review.Move)), cmp.Compare(a.Utilization.Value, b.Utilization.Value))
	})
	gpusPerEviction := map[*Unneeded]float64{}
	var others []*Unneeded
	for _, node := range candidates {
		switch template := templates[node.Group.ID()]; {
		case len(node.review.Move) == 0:
		case template != nil && template.GPUs > 0:
			gpusPerEviction[node] = float64(template.GPUs) / float64(len(node.review.Move))
		default:
			others = append(others, node)
		}
	}
	rank := rankForStaying(others)
	// A node that must stay for now comes last, so that it takes the pods of others rather than their room.
	// A preferred group's node comes late even if it is empty, or it would be given up only to be bought again.
	slices.SortStableFunc(candidates, func(a, b *Unneeded) int {
		return cmp.Or(compareBools(a.mustStay(), b.mustStay()), cmp.Compare(a.Group.Rank, b.Group.Rank),
			compareBools(len(a.review.Move) > 0, len(b.review.Move) > 0),
			a.Since.Compare(b.Since), cmp.Compare(gpusPerEviction[b], gpusPerEviction[a]), cmp.Compare(rank[b], rank[a]))
	})
}

func (u *Unneeded) mustStay() bool { return u.review.Finishing != nil || u.refusal != nil }

// load is what the workloads on some nodes request. It is never zero.
type load struct{ milliCPU, memory int64 }

func loadOf(nodes []*Unneeded) load {
	total := load{1, 1}
	for _, node := range nodes {
		for _, pod := range node.Sim.Pods() {
			if !pod.DaemonSetOrStatic() {
				total.milliCPU += pod.Requests().MilliCPU
				total.memory += pod.Requests().Memory
			}
		}
	}
	return total
}

// amount is CPU and memory, each as a share of a load.
type amount struct{ cpu, memory float64 }

func (l load) share(milliCPU, memory int64) amount {
	return amount{float64(milliCPU) / float64(l.milliCPU), float64(memory) / float64(l.memory)}
}

func (l load) sizeOf(node *simulator.Node) amount {
	has := node.Object().Status.Allocatable
	return l.share(has.Cpu().MilliValue(), has.Memory().Value())
}

func (a amount) isMostlyMemory() bool { return a.memory > a.cpu }

// rankForStaying numbers the nodes from the best to keep: first a mix of sizes that holds all their pods with little to spare,
// then another such mix, and so on. Of one size it takes the last in the list first.
func rankForStaying(nodes []*Unneeded) map[*Unneeded]int {
	total := loadOf(nodes)
	// A group's nodes differ by a few bytes, and so go by the size of the first.
	var sizes []amount
	sizeOf, bySize := map[string]amount{}, map[amount][]*Unneeded{}
	for _, node := range nodes {
		size, known := sizeOf[node.Group.ID()]
		if !known {
			size = total.sizeOf(node.Sim)
			sizeOf[node.Group.ID()] = size
		}
		if bySize[size] == nil {
			sizes = append(sizes, size)
		}
		bySize[size] = append(bySize[size], node)
	}
	needed := total.withStranded(nodes, sizes, bySize)
	rank, wanted := make(map[*Unneeded]int, len(nodes)), amount{}
	for len(sizes) > 0 {
		if wanted == (amount{}) {
			wanted = needed
		}
		size := slices.MaxFunc(sizes, func(a, b amount) int { return cmp.Compare(a.worth(wanted), b.worth(wanted)) })
		last := len(bySize[size]) - 1
		rank[bySize[size][last]] = len(rank)
		bySize[size] = bySize[size][:last]
		if last == 0 {
			sizes = slices.DeleteFunc(sizes, func(other amount) bool { return other == size })
		}
		wanted = amount{max(wanted.cpu-size.cpu, 0), max(wanted.memory-size.memory, 0)}
	}
	return rank
}

// withStranded adds to the load what its pods leave unusable, each on the size of node that holds most like it.
func (l load) withStranded(nodes []*Unneeded, sizes []amount, bySize map[amount][]*Unneeded) (total amount) {
	left := make([]float64, len(sizes))
	for i, size := range sizes {
		left[i] = float64(len(bySize[size]))
	}
	for _, node := range nodes {
		for _, pod := range node.Sim.Pods() {
			need := l.share(pod.Requests().MilliCPU, pod.Requests().Memory)
			best, part := -1, 1.0
			for i, size := range sizes {
				if own := max(need.cpu/size.cpu, need.memory/size.memory); left[i] > 0 && own <= part {
					best = i
					part = own
				}
			}
			if best >= 0 && !pod.DaemonSetOrStatic() {
				left[best] -= part
				total.cpu += part * sizes[best].cpu
				total.memory += part * sizes[best].memory
			}
		}
	}
	return amount{max(total.cpu, 1), max(total.memory, 1)}
}

// worth weighs each resource by how much of it is still wanted. A node that would stay half empty is worth the less the larger it is.
func (a amount) worth(wanted amount) float64 {
	if a.cpu > 2*wanted.cpu && a.memory > 2*wanted.memory {
		return -min(a.cpu, a.memory)
	}
	return min(a.cpu, wanted.cpu)*wanted.cpu + min(a.memory, wanted.memory)*wanted.memory - min(a.cpu, a.memory)*1e-9
}
