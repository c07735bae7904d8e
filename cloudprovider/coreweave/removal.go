package coreweave

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// removalTimeout is how long a node may be leaving before CKS is taken to have kept it.
const removalTimeout = 15 * time.Minute

// DeleteNodes lowers the target, and CKS takes the nodes that carry the deletion taint.
// It never deletes a Node object, since CKS would replace it.
func (g *group) DeleteNodes(ctx context.Context, nodes []*corev1.Node) error {
	if len(nodes) == 0 {
		return nil
	}
	for _, node := range nodes {
		if poolOf(node) != g.uid {
			return fmt.Errorf("node %s does not belong to NodePool %s", node.Name, g.name)
		}
	}
	signalled := sets.New[nodeKey]()
	return g.resize(ctx, slices.DeleteFunc(slices.Clone(nodes), isPlaceholder), func(current *pool) (int, error) {
		chosen, others, err := g.choose(nodes)
		if err != nil {
			return 0, err
		}
		// The floor keeps a repeated or late call from costing a node that nobody chose.
		target := max(current.target-len(chosen), min(current.target, others))
		if target < current.target && target < current.minNodes {
			return 0, fmt.Errorf("lowering the target from %d to %d would pass spec.minNodes (%d)", current.target, target, current.minNodes)
		}
		for _, node := range chosen {
			if isPlaceholder(node) || signalled.Has(keyOf(node)) {
				continue
			}
			if err := g.ensureTaint(ctx, node); err != nil {
				return 0, fmt.Errorf("taint node %s: %w", node.Name, err)
			}
			signalled.Insert(keyOf(node))
		}
		return target, nil
	})
}

// choose drops duplicates and nodes that are already leaving, and counts the staying nodes that were not named.
func (g *group) choose(nodes []*corev1.Node) (chosen []*corev1.Node, others int, err error) {
	g.provider.mu.RLock()
	defer g.provider.mu.RUnlock()
	staying, err := g.stayingNow()
	if err != nil {
		return nil, 0, err
	}
	named := sets.New[nodeKey]()
	for _, node := range nodes {
		if !named.Has(keyOf(node)) && !g.provider.isLeaving(node) {
			named.Insert(keyOf(node))
			chosen = append(chosen, node)
		}
	}
	return chosen, staying.Difference(named).Len(), nil
}

// ensureTaint asks the API server, since the caller's copy may show a taint that has been lifted.
func (g *group) ensureTaint(ctx context.Context, node *corev1.Node) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	api := g.provider.kube.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := api.Get(ctx, node.Name, metav1.GetOptions{})
		switch {
		case err != nil:
			return err
		case live.UID != node.UID:
			// The chosen node is gone, and another has its name.
			return nil
		case poolOf(live) != g.uid:
			return fmt.Errorf("its label %s has changed", poolUIDLabel)
		case hasDeletionTaint(live):
			return nil
		}
		live.Spec.Taints = append(live.Spec.Taints, corev1.Taint{
			Key:    cloudprovider.DeletionTaint,
			Value:  strconv.FormatInt(time.Now().Unix(), 10),
			Effect: corev1.TaintEffectNoSchedule,
		})
		// The stock role grants update on nodes, but not patch.
		_, err = api.Update(ctx, live, metav1.UpdateOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func hasDeletionTaint(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == cloudprovider.DeletionTaint })
}

// ResumeRemovals takes as many of the nodes as the pool has staying nodes beyond its target.
func (g *group) ResumeRemovals(ctx context.Context, drained []*corev1.Node) []*corev1.Node {
	p, logger := g.provider, klog.LoggerWithValues(klog.FromContext(ctx), "pool", g.name)
	p.mu.Lock()
	defer p.mu.Unlock()
	staying, err := g.stayingNow()
	if err != nil {
		logger.Error(err, "Judging earlier removals by the nodes of the last refresh")
		staying = p.staying(p.index.members[g.uid])
	}
	var resumed []*corev1.Node
	for _, node := range slices.SortedFunc(slices.Values(drained), byName) {
		if poolOf(node) != g.uid || !hasDeletionTaint(node) {
			continue
		}
		// Until a refresh tells whether the target was lowered, the taint must stay and the node must still count.
		if g.inDoubt {
			resumed = append(resumed, node)
			continue
		}
		// A node that is not staying is on its way out already, and uses up none of the surplus.
		if staying.Has(keyOf(node)) {
			if staying.Len() <= g.pool.target {
				continue
			}
			staying.Delete(keyOf(node))
			logger.Info("Resuming the removal of a node that the target has been lowered for", "node", node.Name)
		}
		p.markLeaving(node, time.Now())
		resumed = append(resumed, node)
	}
	return resumed
}

// stayingNow looks at the lister, since a write must not cost a node that has arrived since the last refresh.
// It needs provider.mu held.
func (g *group) stayingNow() (sets.Set[nodeKey], error) {
	members, err := g.provider.nodes.List(labels.SelectorFromValidatedSet(labels.Set{poolUIDLabel: string(g.uid)}))
	if err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	return g.provider.staying(members), nil
}

// staying returns the nodes that fill a pool's target. It needs mu held.
func (p *provider) staying(members []*corev1.Node) sets.Set[nodeKey] {
	staying := make(sets.Set[nodeKey], len(members))
	for _, node := range members {
		if node.DeletionTimestamp == nil && !p.isLeaving(node) {
			staying.Insert(keyOf(node))
		}
	}
	return staying
}

// isLeaving needs mu held.
func (p *provider) isLeaving(node *corev1.Node) bool {
	_, leaving := p.leaving[keyOf(node)]
	return leaving
}

// markLeaving keeps an earlier start, so that repeated calls cannot put off the time-out. It needs mu held for writing.
func (p *provider) markLeaving(node *corev1.Node, now time.Time) {
	if !p.isLeaving(node) {
		p.leaving[keyOf(node)] = now
	}
}

// pruneLeaving forgets the leaving nodes that are gone and those that CKS has kept, and returns the latter.
// It needs mu held for writing.
func (p *provider) pruneLeaving(now time.Time) (kept []*corev1.Node) {
	if len(p.leaving) == 0 {
		return nil
	}
	stillLeaving := map[nodeKey]time.Time{}
	for uid, members := range p.index.members {
		// While a pool is over its target CKS still owes a removal, and without the taint it would pick its own victim.
		g := p.groups[uid]
		overTarget := g != nil && countUndeleted(members) > g.pool.target
		for _, node := range members {
			since, leaving := p.leaving[keyOf(node)]
			switch {
			case !leaving:
			case overTarget || node.DeletionTimestamp != nil || now.Sub(since) < removalTimeout:
				stillLeaving[keyOf(node)] = since
			default:
				kept = append(kept, node)
			}
		}
	}
	p.leaving = stillLeaving
	slices.SortFunc(kept, byName)
	return kept
}

func countUndeleted(nodes []*corev1.Node) int {
	n := 0
	for _, node := range nodes {
		if node.DeletionTimestamp == nil {
			n++
		}
	}
	return n
}
