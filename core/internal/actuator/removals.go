package actuator

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

const (
	// acceptedTime is how long a node that the provider agreed to delete counts as leaving on that word alone.
	acceptedTime = 15 * time.Minute
	// unansweredTime is how long a deletion without an answer may still happen, where the provider cannot tell.
	unansweredTime = 5 * time.Minute
	// foreignTime is the longest that another autoscaler leaves a node tainted while no pod on it is stopping:
	// with upstream's defaults, two minutes of refused evictions and two of delay annotations.
	foreignTime = 5 * time.Minute
	// pickTime lets a cloud that goes by the taint take its nodes, before others of the group are tainted.
	pickTime = time.Minute
	// watchLag is how long the informer may take to show a change of a node's taints.
	watchLag = time.Minute
)

type phase int

const (
	draining phase = iota
	// accepted: the provider has agreed to the deletion.
	accepted
	// abandoned: the taint is this autoscaler's, and nothing is working on the node.
	abandoned
	// foreign: the taint is another autoscaler's, which may be at work.
	foreign
	untainted
)

// removal is the state of one node's deletion taint.
type removal struct {
	phase phase
	// since is the start of the phase, or the last sign of life behind a foreign taint.
	since time.Time
	// requestedAt is when the provider was asked for a deletion whose outcome is unknown, or zero.
	requestedAt time.Time
	// moving is empty for a node without work.
	moving sets.Set[types.UID]
	// waiting marks a drain that waits for a budget to recover, and leaves its slot to others meanwhile.
	waiting bool
}

func (a *Live) update(node *observed.Node, change func(*removal)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.removals[node.UID] == nil {
		a.removals[node.UID] = &removal{}
	}
	change(a.removals[node.UID])
}

func (a *Live) enter(node *observed.Node, p phase) {
	a.update(node, func(r *removal) { *r = removal{phase: p, since: time.Now()} })
}

// end must precede the change of phase, so that no loop finds a removal over without its outcome.
func (a *Live) end(j *job, cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ended[j.Name] = cause
}

// Observe implements Actuator.
func (a *Live) Observe(ctx context.Context, cluster *observed.Cluster) scaledown.Underway {
	underway, unattended := a.markNodes(cluster)
	for group, nodes := range unattended {
		a.resume(ctx, group, nodes)
	}
	return underway
}

// markNodes also returns the tainted nodes that no removal of this process accounts for.
func (a *Live) markNodes(cluster *observed.Cluster) (scaledown.Underway, map[*observed.Group][]*observed.Node) {
	a.mu.Lock()
	defer a.mu.Unlock()
	underway, unattended := scaledown.NewUnderway(), map[*observed.Group][]*observed.Node{}
	present := sets.New[types.UID]()
	for _, node := range cluster.Nodes {
		r := a.removalOf(node, cluster.Now)
		if r == nil {
			continue
		}
		present.Insert(node.UID)
		if node.Group == nil {
			continue
		}
		node.TaintedAt, _ = taints.Time(node.Node, taints.Deletion)
		age := cluster.Now.Sub(r.since)
		switch {
		case r.phase == draining:
			node.Removing = true
			node.Moving = r.moving
			underway.Add(node, len(r.moving) > 0 && !r.waiting)
		case r.phase == untainted:
			// The watch may lag, or a write that had timed out may have put the taint on after all.
			if taints.Has(node.Node, taints.Deletion) {
				node.Taint = observed.TaintOrphaned
			}
		case r.phase == accepted && age < acceptedTime:
			node.Leaving = true
			if age < pickTime {
				underway.Close(node.Group)
			}
		default:
			node.Taint = observed.TaintOrphaned
			if r.phase == foreign && age < foreignTime || !resumes(node.Group) && cluster.Now.Sub(r.requestedAt) < unansweredTime {
				node.Taint = observed.TaintHeld
			}
			underway.Close(node.Group)
			unattended[node.Group] = append(unattended[node.Group], node)
		}
	}
	maps.DeleteFunc(a.removals, func(uid types.UID, r *removal) bool { return r.phase != draining && !present.Has(uid) })
	a.addAnswers(cluster, &underway)
	underway.Ended = a.ended
	a.ended = map[string]error{}
	return underway, unattended
}

// removalOf takes note of a taint that this process has not put on. It returns nil for a node that needs no record.
func (a *Live) removalOf(node *observed.Node, now time.Time) *removal {
	r := a.removals[node.UID]
	stamp, _ := taints.Time(node.Node, taints.Deletion)
	tainted, own := taints.Has(node.Node, taints.Deletion), a.owns(node.Node)
	if r != nil && r.phase == untainted {
		if tainted && stamp.Before(r.since) || !tainted && now.Sub(r.since) < watchLag {
			return r
		}
		r = nil
	}
	switch {
	case r != nil && r.phase != foreign:
		return r
	case !tainted:
		return nil
	case own:
		r = &removal{phase: abandoned, since: now}
		r.requestedAt, _ = time.Parse(time.RFC3339, node.Annotations[cloudprovider.DeletionRequestedAnnotation]) // zero if there is none
	case r == nil && (stamp.Unix() <= 0 || stamp.After(now)):
		r = &removal{phase: foreign, since: now}
	case r == nil || stamp.After(r.since) && !stamp.After(now):
		r = &removal{phase: foreign, since: stamp}
	}
	isStopping := func(pod *simulator.Pod) bool { return pod.Terminating() && !drain.LongTerminating(pod.Pod, now) }
	if r.phase == foreign && slices.ContainsFunc(node.Sim.Pods(), isStopping) {
		r.since = now
	}
	a.removals[node.UID] = r
	return r
}

// addAnswers also forgets the groups that have gone.
func (a *Live) addAnswers(cluster *observed.Cluster, underway *scaledown.Underway) {
	for id, deletions := range a.groups {
		if cluster.Group(id) == nil && len(a.removals) == 0 {
			delete(a.groups, id)
			continue
		}
		underway.Deleted[id] = deletions.deletedAt
		underway.Refused[id] = deletions.refusedAt
	}
}

type resumeFunc func(context.Context, []*corev1.Node) []*corev1.Node

func resumerOf(group *observed.Group) resumeFunc {
	switch g := group.NodeGroup.(type) {
	case cloudprovider.TaintSignalledGroup:
		return g.ResumeRemovals
	case cloudprovider.DeletionResumer:
		return g.ResumeDeletions
	}
	return nil
}

func resumes(group *observed.Group) bool { return resumerOf(group) != nil }

// resume marks as leaving the nodes whose deletion, as the provider sees it, may still take effect.
func (a *Live) resume(ctx context.Context, group *observed.Group, nodes []*observed.Node) {
	defer a.Guard.Recover(contain.Group(group.Name()), func() { group.Err = contain.ErrPanic })
	var drained []*corev1.Node
	for _, node := range nodes {
		if !node.HasWork() || node.Annotations[cloudprovider.DeletionRequestedAnnotation] != "" {
			drained = append(drained, node.Node)
		}
	}
	if len(drained) == 0 || !resumes(group) {
		return
	}
	leaving := resumerOf(group)(ctx, drained)
	for _, node := range nodes {
		node.Leaving = slices.ContainsFunc(leaving, func(l *corev1.Node) bool { return l.UID == node.UID })
	}
}

func (a *Live) untaintOrphans(ctx context.Context, nodes []*observed.Node) {
	const reason = "ClusterAutoscalerCleanup"
	for _, node := range nodes {
		switch lifted, err := a.untaint(ctx, node); {
		case err != nil:
			a.Recorder.Eventf(node.Node, corev1.EventTypeWarning, reason,
				"failed to clean %s on node %s: %v", taints.Deletion, node.Name, err)
		case lifted:
			a.Recorder.Eventf(node.Node, corev1.EventTypeNormal, reason, "removed taint %s from node %s", taints.Deletion, node.Name)
		}
	}
}
