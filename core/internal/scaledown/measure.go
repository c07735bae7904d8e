package scaledown

import (
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/utilization"
)

// measurement holds for as long as a node stays as it is, which most do from loop to loop.
type measurement struct {
	utilization.Utilization
	version          int
	ignoreDaemonSets bool
}

func (p *Planner) measure(node *observed.Node, cluster *observed.Cluster) (_ utilization.Utilization, err error) {
	defer p.guard.Recover(contain.Node(node.Name), func() { err = contain.ErrPanic })
	m := measurement{version: node.Sim.Version(), ignoreDaemonSets: node.Group.Options.IgnoreDaemonSets}
	if last := p.measured[node.Name]; last.version == m.version && last.ignoreDaemonSets == m.ignoreDaemonSets {
		return last.Utilization, nil
	}
	isIgnored := func(pod *corev1.Pod) bool {
		return m.ignoreDaemonSets && podkind.DaemonSet(pod) || p.options.ScaleDown.IgnoreMirrorPods && podkind.Mirror(pod)
	}
	var ignored []*simulator.Pod
	counted, lasting := make([]*simulator.Pod, 0, len(node.Sim.Pods())), true
	for _, pod := range node.Sim.Pods() {
		switch {
		case pod.DaemonSetOrStatic() && isIgnored(pod.Pod):
			ignored = append(ignored, pod)
		case !pod.Terminating() || !drain.LongTerminating(pod.Pod, cluster.Now):
			counted = append(counted, pod)
			lasting = lasting && !pod.Terminating()
		}
	}
	m.Utilization, err = utilization.Meter{Snapshot: p.snapshot, GPUs: p.options.GPUDrivers}.Measure(node.Sim, counted, ignored)
	if p.measured == nil || len(p.measured) > 2*len(cluster.Nodes) {
		p.measured = map[string]measurement{} // most are of nodes that have gone
	}
	if err == nil && lasting {
		p.measured[node.Name] = m
	}
	return m.Utilization, err
}
