package actuator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
)

const deletionRetry = 20 * time.Second

// withGroup runs use under the lock.
func (a *Live) withGroup(group *observed.Group, use func(*groupDeletions)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.groups[group.ID()] == nil {
		a.groups[group.ID()] = &groupDeletions{turn: semaphore.NewWeighted(1)}
	}
	use(a.groups[group.ID()])
}

// gather collects a group's drained nodes for one interval. The first to arrive takes them all on.
func (a *Live) gather(ctx context.Context, b *batch) {
	if len(b.jobs) == 0 || a.Options.Removal.BatchInterval <= 0 {
		return
	}
	var first bool
	a.withGroup(b.group, func(g *groupDeletions) {
		first = len(g.gathered) == 0
		g.gathered = append(g.gathered, b.jobs...)
		b.jobs = nil
	})
	if first {
		_ = sleep(ctx, a.Options.Removal.BatchInterval) // the next step notices a shutdown
		a.withGroup(b.group, func(g *groupDeletions) {
			b.jobs = g.gathered
			g.gathered = nil
		})
	}
}

// deleteWithRetries does not let one refusal waste the evictions that a node has cost.
func (a *Live) deleteWithRetries(ctx context.Context, b *batch) error {
	deadline := time.Now().Add(a.Options.Removal.MaxEvictionTime)
	for len(b.jobs) > 0 {
		err := a.delete(ctx, b)
		worthRetrying := err != nil && !errors.Is(err, cloudprovider.ErrUnknownOutcome) && slices.ContainsFunc(b.jobs, (*job).hasCostAPod)
		if !worthRetrying || time.Until(deadline) < deletionRetry {
			return err
		}
		if interrupted := sleep(ctx, deletionRetry); interrupted != nil {
			return err
		}
	}
	return nil
}

// delete looks for pods only once it is the batch's turn, since a pod that tolerates the taint can land at any time.
func (a *Live) delete(ctx context.Context, b *batch) error {
	var turn *semaphore.Weighted
	a.withGroup(b.group, func(g *groupDeletions) { turn = g.turn })
	if err := turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turn.Release(1)
	a.step(ctx, b, func(j *job) error {
		if err := a.markRequested(ctx, j.Node.Node); err != nil {
			return fmt.Errorf("recording the deletion on the node: %w", err)
		}
		return nil
	})
	a.step(ctx, b, func(j *job) error { return a.confirmEmpty(ctx, j) })
	if len(b.jobs) == 0 {
		return nil
	}
	if other := a.wrongVictim(b); other != "" {
		return fmt.Errorf("the cloud might take node %s instead, which also has the deletion taint", other)
	}
	var nodes []*corev1.Node
	for _, j := range b.jobs {
		nodes = append(nodes, j.Node.Node)
	}
	err := a.write(ctx, b.group, func(ctx context.Context) error { return b.group.DeleteNodes(ctx, nodes) })
	if err != nil {
		a.withGroup(b.group, func(g *groupDeletions) { g.refusedAt = time.Now() })
		return fmt.Errorf("deleting at the provider: %w", err)
	}
	a.withGroup(b.group, func(g *groupDeletions) { g.deletedAt = time.Now() })
	for _, j := range b.jobs {
		a.end(j, nil)
		a.enter(j.Node, accepted)
		a.reportDeleted(ctx, j)
	}
	return nil
}

// wrongVictim names a node that a cloud which goes by the taint could take in place of the batch's, or is empty.
func (a *Live) wrongVictim(b *batch) string {
	if !b.group.TaintSignalled() {
		return ""
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, node := range b.group.Nodes {
		latest, err := a.Listers.Nodes.Get(node.Name)
		if err != nil || node.Leaving {
			continue
		}
		r := a.removals[node.UID]
		if r != nil && r.phase == abandoned || taints.Has(latest, taints.Deletion) && (r == nil || r.phase == foreign) {
			return node.Name
		}
	}
	return ""
}

func (a *Live) reportDeleted(ctx context.Context, j *job) {
	a.Recorder.Event(j.Node.Node, corev1.EventTypeNormal, "ScaleDown", "node removed by cluster autoscaler")
	reason := "underutilized"
	if j.Empty() {
		reason = "empty"
		a.Recorder.Note(ctx, "ScaleDownEmpty", "Scale-down: empty node %s removed", j.Name)
	} else {
		a.Recorder.Note(ctx, "ScaleDown", "Scale-down: node %s removed with drain", j.Name)
	}
	if j.State != observed.Ready {
		reason = "unready"
	}
	if j.Purpose.Replacement {
		reason = "replaced"
	}
	a.metrics.ScaledDown.Add(j.hardware, 1, reason)
}
