package scaleup

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

// class holds pods that fit the same nodes, so that one of them can be judged for all.
type class struct {
	key simulator.Class
	// pods are those of all that are still without a place.
	all, pods []*simulator.Pod
	// sample stays when pods runs empty.
	sample  *simulator.Pod
	devices int64
	// bracket, and rank among the classes, are set once the class joins a packing.
	bracket *bracket
	rank    int
	// unhelped is set once no group is found to take the pods.
	unhelped bool
}

// classify returns classes with the highest priority first, and within one priority the hardest to place.
func (p *Planner) classify(pods []*simulator.Pod) []*class {
	var classes []*class
	byKey := map[simulator.Class]*class{}
	for _, pod := range pods {
		p.snapshot.NoteAntiAffinity(pod.Pod)
	}
	for _, pod := range pods {
		key := p.snapshot.ClassOf(pod)
		if byKey[key] == nil {
			byKey[key] = &class{key: key, sample: pod, devices: p.snapshot.DeviceCount(pod) + gpuRequests(pod.Requests().Extended)}
			classes = append(classes, byKey[key])
		}
		c := byKey[key]
		c.all = append(c.all, pod)
		c.pods = c.all
	}
	slices.SortStableFunc(classes, func(a, b *class) int {
		x, y := a.sample.Requests(), b.sample.Requests()
		return -cmp.Or(
			cmp.Compare(schedulinghelpers.PodPriority(a.sample.Pod), schedulinghelpers.PodPriority(b.sample.Pod)),
			cmp.Compare(a.devices, b.devices), cmp.Compare(x.MilliCPU, y.MilliCPU), cmp.Compare(x.Memory, y.Memory))
	})
	return classes
}

func gpuRequests(extended map[corev1.ResourceName]int64) (sum int64) {
	for name, amount := range extended {
		if gpu.IsResource(name) {
			sum += amount
		}
	}
	return sum
}

func podsOf(classes []*class) []*simulator.Pod {
	var pods []*simulator.Pod
	for _, c := range classes {
		pods = append(pods, c.pods...)
	}
	return pods
}

// unplaced returns the classes that have pods without a place.
func unplaced(classes []*class) []*class {
	return slices.DeleteFunc(slices.Clone(classes), func(c *class) bool { return len(c.pods) == 0 })
}

// unplace forgets the places of the classes' pods, after a rollback.
func unplace(classes []*class) []*class {
	for _, c := range classes {
		c.pods = c.all
	}
	return classes
}

func monotone(classes []*class) bool {
	return !slices.ContainsFunc(classes, func(c *class) bool { return !c.key.Monotone() })
}

// isSpare reports whether the pod stands for a buffer's room.
func isSpare(pod *simulator.Pod) bool {
	owner := podkind.PlaceholderOwner(pod.Pod)
	return owner != nil && owner.Kind == apis.CapacityBuffer.Name
}
