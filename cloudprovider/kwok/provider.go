// Package kwok scales without a cloud: it creates and deletes Node objects, which a KWOK controller keeps Ready.
// Of the autoscaler it imports only the cloudprovider contract and yamlfield.
package kwok

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// Name is the value of --cloud-provider that selects this provider.
const Name = "kwok"

type provider struct {
	settings settings
	api      typedcorev1.NodeInterface
	cache    corelisters.NodeLister

	mu sync.RWMutex
	// groups is nil until the templates have been read, and never changes afterwards.
	groups map[string]*group
}

var _ cloudprovider.Closer = (*provider)(nil)

// New reads the provider's ConfigMaps. Templates that come from the cluster's nodes are read at the first refresh.
func New(ctx context.Context, opts cloudprovider.Options) (cloudprovider.CloudProvider, error) {
	namespace, err := ownNamespace(namespaceFile)
	if err != nil {
		return nil, err
	}
	configMaps := opts.Kube.CoreV1().ConfigMaps(namespace)
	p := &provider{api: opts.Kube.CoreV1().Nodes(), cache: opts.Nodes}
	if p.settings, err = readSettings(ctx, configMaps, configName()); err != nil {
		return nil, fmt.Errorf("ConfigMap %s/%s: %w", namespace, configName(), err)
	}
	if name := p.settings.templatesName; name != "" {
		sources, err := readSources(ctx, configMaps, name, p.settings.templatesKey)
		if err != nil {
			return nil, fmt.Errorf("ConfigMap %s/%s: %w", namespace, name, err)
		}
		p.defineGroups(ctx, sources)
	}
	return p, nil
}

// defineGroups lets the first source of each ID define that group.
func (p *provider) defineGroups(ctx context.Context, sources []source) {
	logger, grouping := klog.FromContext(ctx), p.settings.grouping
	p.groups = map[string]*group{}
	seen := map[string]bool{}
	for _, source := range sources {
		id, err := grouping.idOf(source.node), source.err
		if grouping.valueOf(source.node) == "" {
			if p.settings.templatesName != "" {
				logger.Error(err, "Skipping a template that lacks the grouping key", "template", source.node.Name, "key", grouping.key)
			}
			continue
		} else if seen[id] {
			continue
		}
		seen[id] = true
		var g *group
		if err == nil {
			g, err = newGroup(id, source.node, p.settings, p.api)
		}
		if err != nil {
			logger.Error(err, "Leaving out a node group", "nodeGroup", id, "template", source.node.Name)
			continue
		}
		p.groups[id] = g
	}
	if len(seen) == 0 {
		logger.Error(nil, "There are no node groups, since no template has the grouping key", "key", grouping.key)
	}
}

func (p *provider) Name() string { return Name }

func (p *provider) GPULabel() string { return p.settings.gpuLabel }

func (p *provider) Refresh(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	nodes, err := p.cache.List(labels.Everything())
	if err != nil {
		return fmt.Errorf("list nodes: %w", err)
	}
	if p.groups == nil {
		p.defineGroups(ctx, clusterSources(nodes))
	}
	byGroup := map[string][]*corev1.Node{}
	for _, node := range nodes {
		id := p.settings.grouping.memberOf(node)
		byGroup[id] = append(byGroup[id], node)
	}
	now := time.Now()
	for id, g := range p.groups {
		g.roster.observe(byGroup[id], now)
	}
	return nil
}

func (p *provider) sortedGroups() []*group {
	p.mu.RLock()
	defer p.mu.RUnlock()
	var groups []*group
	for _, id := range slices.Sorted(maps.Keys(p.groups)) {
		groups = append(groups, p.groups[id])
	}
	return groups
}

func (p *provider) NodeGroups() []cloudprovider.NodeGroup {
	var groups []cloudprovider.NodeGroup
	for _, g := range p.sortedGroups() {
		groups = append(groups, g)
	}
	return groups
}

func (p *provider) groupOf(node *corev1.Node) *group {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.groups[p.settings.grouping.memberOf(node)]
}

func (p *provider) NodeGroupForNode(_ context.Context, node *corev1.Node) (cloudprovider.NodeGroup, error) {
	if g := p.groupOf(node); g != nil {
		return g, nil
	}
	return nil, nil
}

func (p *provider) HasInstance(_ context.Context, node *corev1.Node) (bool, error) {
	if g := p.groupOf(node); g != nil {
		return !g.roster.isLeaving(node), nil
	}
	return false, cloudprovider.ErrNotImplemented
}

// Close deletes the groups' fake nodes, undrained.
func (p *provider) Close(ctx context.Context) error {
	if err := p.Refresh(ctx); err != nil {
		return err
	}
	var errs []error
	for _, g := range p.sortedGroups() {
		errs = append(errs, g.deleteFakes(ctx))
	}
	return errors.Join(errs...)
}
