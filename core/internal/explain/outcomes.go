package explain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
)

// followers bring a decision in progress up to date, by its kind. They go by what the cluster shows, since the decision
// may be an earlier leader's.
var followers = map[string]func(*following, *Decision){
	"ScaleUp":    (*following).order,
	"ScaleDown":  (*following).removal,
	"Move":       (*following).replacement,
	"NodeRepair": (*following).replacement,
}

// following is one loop's pass over the decisions in progress, from the newest to the oldest.
type following struct {
	loop *iteration.Record
	*view
	// later counts the nodes of each group's later orders, by id.
	later map[string]int
}

func isUnanswered(err error) bool { return errors.Is(err, cloudprovider.ErrUnknownOutcome) }

// order takes nodes to arrive in the order in which they were asked for, since a cloud does not say which order one is of.
// Counting back from the newest, the group's nodes have just failed, are awaited, have just timed out, or have arrived.
func (f *following) order(d *Decision) {
	g := f.byID[d.GroupID]
	if g == nil {
		d.end(Interrupted, "The group is no longer autoscaled.")
		return
	} else if g.err != nil {
		return
	}
	var correction clusterstate.Correction
	if i := slices.IndexFunc(f.loop.Corrections, func(r clusterstate.Correction) bool { return r.Group.ID() == g.id }); i >= 0 {
		correction = f.loop.Corrections[i]
	}
	var causes []string
	var failures int
	for _, failure := range correction.Failures {
		failures += failure.Instances
		causes = append(causes, failure.Error())
	}
	later, left := f.later[g.id], d.Nodes
	f.later[g.id] += d.Nodes
	share := func(nodes int) int {
		own := min(max(nodes-later, 0), left)
		later = max(later-nodes, 0)
		left -= own
		return own
	}
	failed := share(failures)
	awaited := share(g.state.Waiting())
	timedOut := share(correction.TimedOut)
	switch {
	case failed > 0:
		d.end(Failed, count(failed, "node")+" failed to start: "+withPeriod(strings.Join(causes, "; ")))
	case timedOut > 0:
		d.end(Failed, fmt.Sprintf("%s did not arrive within %v.", count(timedOut, "node"), g.options.ProvisionTime))
	case awaited == 0:
		f.closeOrder(d, g)
	}
}

// closeOrder is for an order of which no node is awaited any more, which is also so after someone has taken it back.
func (f *following) closeOrder(d *Decision, g *group) {
	const clockSkew = time.Minute
	var usable, unusable int
	for i := range f.nodes {
		switch n := &f.nodes[i]; {
		case n.group != g || observed.Since(n.Node).Before(d.Time.Add(-clockSkew)):
		case n.State == observed.Unready || n.Degraded:
			unusable++
		case n.State == observed.Ready:
			usable++
		}
	}
	switch {
	case usable >= d.Nodes:
		d.end(Done, count(d.Nodes, "node")+" became ready.")
	case unusable > 0:
		d.end(Failed, fmt.Sprintf("%d of %s are usable. Others are unready or lack devices.", usable, count(d.Nodes, "node")))
	default:
		d.end(Interrupted, fmt.Sprintf("%d of %s are ready, and no more are on their way.", usable, count(d.Nodes, "node")))
	}
}

// removal is done only once the node has gone, since it is paid for until then.
func (f *following) removal(d *Decision) {
	n := f.node(d.Node)
	if n != nil && n.CreationTimestamp.After(d.Time) {
		n = nil // another node has taken the name
	}
	requested := func(result string) {
		d.DeletionRequested = wholeSeconds(f.at)
		d.end(InProgress, result)
	}
	switch cause, ended := f.loop.Underway.Ended[d.Node]; {
	case ended && cause == nil:
		requested("The cloud has agreed to delete the node.")
	case ended && isUnanswered(cause):
		requested("The cloud did not answer: " + withPeriod(cause.Error()))
	case ended && errors.Is(cause, context.Canceled): // a shutdown, after which the cluster shows what became of the node
	case ended:
		d.end(Failed, sentence(cause.Error()))
		return
	case n != nil && d.DeletionRequested.IsZero() && f.loop.Cluster.Node(d.Node).Leaving:
		requested("The cloud is deleting the node.")
	}
	switch asked := !d.DeletionRequested.IsZero(); {
	case n == nil && asked:
		d.end(Done, "")
	case n == nil:
		d.end(Unknown, "The node has gone, but the autoscaler did not see its removal end.")
	case n.going, taints.Has(n.Node, taints.Deletion) && (n.group != nil || asked):
	case asked:
		d.end(Failed, d.Result+" But the node stayed, and is back in service.")
	default:
		d.end(Interrupted, "The autoscaler stopped before the removal had ended. The node stayed.")
	}
}
