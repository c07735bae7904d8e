// Package templates works out what each group's next node will look like, from three layers: what the provider
// declares, what was learned from real nodes, and the operator's override. It keeps what was learned in a ConfigMap.
package templates

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

const (
	// unlistedRetention is how long a learned template is kept while its group is not autoscaled.
	unlistedRetention = 30 * 24 * time.Hour
	// leastUnlisted such learned templates are kept, or as many as there have been groups at once, all of which a provider
	// could fail to list. Without a bound, pools that come and go would fill the memory and the store.
	leastUnlisted = 32
)

// Learner is the source of the template registry. The goroutine that owns the snapshot owns it too.
type Learner struct {
	options   config.Options
	gpus      gpu.Drivers
	snapshot  *simulator.Snapshot
	listers   cacontext.Listers
	store     *Store
	overrides *Overrides
	prices    *Prices

	// learned is nil until Prepare has restored it.
	learned map[string]*learnedTemplate
	// mostGroups is the most that have been restored, or listed at once.
	mostGroups int
	// provided holds each group's last answer, for the parts that are neither learned nor stored.
	provided map[string]cloudprovider.Template
	// siblings is nil until a group that has never had a node needs it in this loop.
	siblings *siblings
	// defaults is clusterDefaults, found once in a loop.
	defaults func() ([]string, []storagev1.CSINodeDriver)
}

// NewLearner returns a learner that knows nothing until Prepare.
func NewLearner(
	options config.Options, snapshot *simulator.Snapshot, listers cacontext.Listers, store *Store, overrides *Overrides, prices *Prices,
) *Learner {
	return &Learner{
		options: options, gpus: options.GPUDrivers, snapshot: snapshot, listers: listers, store: store, overrides: overrides,
		prices: prices, provided: map[string]cloudprovider.Template{},
	}
}

// Prepare precedes each loop's recomputation. It restores what is stored the first time, and reads the overrides.
// It fails only while the store cannot be reached: planning without it would repeat old mistakes.
func (l *Learner) Prepare(ctx context.Context, groups []*observed.Group) error {
	if l.learned == nil {
		stored, err := l.store.load(ctx)
		if err != nil {
			return err
		}
		l.learned = map[string]*learnedTemplate{}
		maps.Copy(l.learned, stored.Groups)
		l.mostGroups = len(stored.Groups)
		l.overrides.restore(stored.Overrides)
	}
	l.siblings = nil
	l.defaults = sync.OnceValues(l.clusterDefaults)
	l.overrides.refresh(ctx, groups)
	return nil
}

// ComputeTemplate learns from the group's nodes, and returns the three layers merged.
func (l *Learner) ComputeTemplate(ctx context.Context, group *observed.Group, now time.Time) (*cacontext.TemplateNodeInfo, error) {
	known := l.learned[group.ID()]
	if known == nil {
		known = &learnedTemplate{}
		l.learned[group.ID()] = known
	}
	// Without a fresh declaration the last one stands.
	provided, err := group.TemplateNodeInfo(ctx)
	switch {
	case errors.Is(err, cloudprovider.ErrNoTemplate):
		err = nil
	case err != nil:
	case provided == nil || provided.Node == nil:
		err = errors.New("the provider's template has no node")
	default:
		known.redeclare(declarationOf(provided), l.gpus, now)
		l.provided[group.ID()] = *provided
	}

	known.Name = group.Name()
	nodes := slices.DeleteFunc(slices.Clone(group.Nodes), func(n *observed.Node) bool { return n.Leaving })
	slices.SortFunc(nodes, func(a, b *observed.Node) int { return cmp.Compare(a.Name, b.Name) })
	known.followInstanceType(nodes)
	hadSettledNode := known.hasSettledNode()
	ofFirstType := slices.DeleteFunc(slices.Clone(nodes), func(n *observed.Node) bool {
		return !observed.SameInstanceType(n.Node, known.InstanceType)
	})
	l.learn(group, known, ofFirstType, now)
	l.learnOtherTypes(group, known, nodes, now)
	l.learnAdmission(known, nodes)
	if known.hasSettledNode() != hadSettledNode {
		l.siblings = nil
	}
	return l.priced(ctx, group, l.merge(group, known), now), err
}

// learn takes the nodes of one instance type, in order of name.
func (l *Learner) learn(group *observed.Group, known *learnedTemplate, sourceNodes []*observed.Node, now time.Time) {
	if len(sourceNodes) == 0 {
		if known.NewestSourceNode == 0 {
			return
		}
		known.EmptySince = cmp.Or(known.EmptySince, now.Unix())
		if now.Sub(time.Unix(known.EmptySince, 0)) > l.options.Templates.Expiry {
			known.discard()
		}
		return
	}
	known.EmptySince = 0
	youngSince := now.Add(-group.Options.StartupTime)
	settled := slices.DeleteFunc(slices.Clone(sourceNodes), func(n *observed.Node) bool { return !n.Settled })
	voters := l.learnHardware(known, sourceNodes, now)
	if len(voters) > 0 {
		known.learnLabels(voters, youngSince)
	} else {
		// Degraded and unready nodes take nothing away, but are better than no knowledge.
		for _, node := range settled {
			known.addLabels(node)
		}
		if !known.hasSettledNode() {
			voters = settled
		}
	}
	if len(voters) > 0 {
		known.learnKubelet(voters, youngSince)
		known.learnCSIDrivers(voters)
		known.learnStorage(l.snapshot, voters)
		known.learnTaints(voters, l.options.Taints, now)
		known.learnShedTaints(voters, youngSince)
		known.learnStaticPods(voters)
	}
	if len(settled) > 0 || !known.Hardware.nodeHardware().isEmpty() {
		for _, node := range sourceNodes {
			known.NewestSourceNode = max(known.NewestSourceNode, observed.Since(node.Node).Unix())
		}
	}
}

// Save stores the learned templates if they changed, and forgets those that the operator has asked it to.
// A failure is reported, and tried again by the next call.
func (l *Learner) Save(ctx context.Context, groups []*observed.Group, now time.Time) {
	l.forgetUnlisted(groups, now)
	stored := document{Version: formatVersion, Groups: map[string]*learnedTemplate{}, Overrides: l.overrides.texts()}
	for id, known := range l.learned {
		if len(known.learnedTypes()) > 0 {
			stored.Groups[id] = known
		}
	}
	for _, id := range l.store.save(ctx, stored, now) {
		delete(l.learned, id)
	}
}

func (l *Learner) forgetUnlisted(groups []*observed.Group, now time.Time) {
	l.mostGroups = max(l.mostGroups, len(groups))
	listed := map[string]bool{}
	for _, group := range groups {
		listed[group.ID()] = true
	}
	var unlisted []string
	for id, known := range l.learned {
		if listed[id] {
			known.UnlistedSince = 0
		} else {
			known.UnlistedSince = cmp.Or(known.UnlistedSince, now.Unix())
			unlisted = append(unlisted, id)
		}
	}
	slices.SortFunc(unlisted, func(a, b string) int {
		return cmp.Or(cmp.Compare(l.learned[b].UnlistedSince, l.learned[a].UnlistedSince), cmp.Compare(a, b))
	})
	for i, id := range unlisted {
		if i >= max(l.mostGroups, leastUnlisted) || now.Sub(time.Unix(l.learned[id].UnlistedSince, 0)) > unlistedRetention {
			delete(l.learned, id)
			delete(l.provided, id)
			l.prices.forget(id)
		}
	}
}
