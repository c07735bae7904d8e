package actuator

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
)

// DryRun carries nothing out. It takes what the autoscaler in charge does for its own doing.
type DryRun struct {
	// Save must keep what it stores in memory.
	Save    Save
	targets map[string]int
}

// Observe takes each deletion taint for a removal under way.
func (*DryRun) Observe(_ context.Context, cluster *observed.Cluster) scaledown.Underway {
	underway := scaledown.NewUnderway()
	for _, node := range cluster.Nodes {
		if node.Group == nil || !taints.Has(node.Node, taints.Deletion) {
			continue
		}
		node.Removing = true
		node.Moving = sets.New[types.UID]()
		for _, pod := range node.Sim.Pods() {
			if !pod.DaemonSetOrStatic() && !pod.Terminating() {
				node.Moving.Insert(pod.UID)
			}
		}
		underway.Add(node, len(node.Moving) > 0)
	}
	return underway
}

// Act reports the groups whose real target has risen, so that scale-down cools down as it would after an order.
func (d *DryRun) Act(ctx context.Context, cluster *observed.Cluster, _ *iteration.Plan) iteration.Result {
	d.Save(ctx, cluster)
	var result iteration.Result
	last := d.targets
	d.targets = map[string]int{}
	for _, group := range cluster.Groups {
		if group.Err != nil {
			continue
		}
		if before, known := last[group.ID()]; known && group.Target > before {
			result.Grown = append(result.Grown, group.ID())
		}
		d.targets[group.ID()] = group.Target
	}
	return result
}

// Wait implements Actuator.
func (*DryRun) Wait() {}

// Unsteer implements Actuator.
func (*DryRun) Unsteer(context.Context) {}
