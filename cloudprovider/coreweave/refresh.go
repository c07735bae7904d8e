package coreweave

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
)

func (p *provider) Refresh(ctx context.Context) error {
	p.refreshMu.Lock()
	defer p.refreshMu.Unlock()

	p.mu.RLock()
	writesBeforeList := p.writesEnded
	p.mu.RUnlock()
	items, err := p.pools.list(ctx)
	if err != nil {
		return err
	}
	nodes, err := p.nodes.List(labels.Everything())
	if err != nil {
		return fmt.Errorf("list nodes: %w", err)
	}
	index := indexNodes(nodes)

	var pools []*pool
	var notices []notice
	for _, item := range items {
		pool, err := parsePool(item)
		if err != nil {
			notices = append(notices, notice{message: "Skipping a NodePool", reason: err.Error(), warning: true})
			continue
		}
		pools = append(pools, pool)
		notices = append(notices, p.noticesAbout(pool, index)...)
	}
	slices.SortFunc(pools, func(a, b *pool) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.uid, b.uid)) })

	now := time.Now()
	p.mu.Lock()
	p.index = index
	p.replaceGroups(pools, writesBeforeList, now)
	kept := p.pruneLeaving(now)
	p.mu.Unlock()

	logger := klog.FromContext(ctx)
	p.announce(logger, notices)
	for _, node := range kept {
		logger.Error(nil, "CKS has kept a node that was to be removed; it counts as part of its pool again",
			"node", node.Name, "pool", node.Labels[poolNameLabel], "waited", removalTimeout)
	}
	return nil
}

// replaceGroups needs mu held for writing.
func (p *provider) replaceGroups(pools []*pool, writesBeforeList uint64, now time.Time) {
	previous := p.groups
	p.groups, p.ordered = make(map[types.UID]*group, len(pools)), nil
	for _, pool := range pools {
		g := previous[pool.uid]
		if g == nil {
			if !pool.isGroup() {
				continue
			}
			g = newGroup(p, pool)
		}
		p.groups[pool.uid] = g
		// A list that overlaps a write may show the target from before it, or the new one before its nodes are leaving.
		if !g.writing && g.lastWrite <= writesBeforeList {
			if g.active = pool.isGroup(); g.active {
				g.observe(pool, now)
			}
		}
		if g.active {
			p.ordered = append(p.ordered, g)
		}
	}
}

// notice is a log line about a lasting state of affairs.
type notice struct {
	message, pool, reason string
	warning               bool
}

func (p *provider) noticesAbout(pool *pool, index nodeIndex) []notice {
	var notices []notice
	for _, fault := range pool.faults {
		notices = append(notices, notice{message: "NodePool has a faulty field", pool: pool.name, reason: fault, warning: true})
	}
	if pool.leftOut != "" {
		notices = append(notices, notice{message: "NodePool is not autoscaled", pool: pool.name, reason: pool.leftOut})
	}
	if pool.isGroup() {
		if err := p.checkTemplate(pool, index); err != nil {
			notices = append(notices, notice{message: "NodePool has no template", pool: pool.name, reason: err.Error(), warning: true})
		}
	}
	return notices
}

// announce logs the notices that the previous refresh did not have.
func (p *provider) announce(logger klog.Logger, notices []notice) {
	for _, n := range notices {
		switch {
		case p.announced.Has(n):
		case n.warning:
			logger.Error(nil, n.message, "pool", n.pool, "reason", n.reason)
		default:
			logger.Info(n.message, "pool", n.pool, "reason", n.reason)
		}
	}
	p.announced = sets.New(notices...)
}
