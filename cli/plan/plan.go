// Package plan is the offline plan: it reads snapshots, kubectl's output and new manifests, makes of them a client and a
// provider, and runs one loop on those. It imports core, and no concrete provider.
package plan

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/core"
	"k8s.io/autoscaler/cluster-autoscaler/core/document"
)

// Plan does with the manifests what the API server and the controllers would, and returns one loop's decision.
// It changes the cluster, and can be called once.
func (c *Cluster) Plan(ctx context.Context, options config.Options, grouping Grouping) (document.Document, error) {
	now := c.now()
	c.dateNodes(now)
	c.noteSkippedKinds()
	if c.lacksPods() {
		c.note("The input seems to lack the pods of some namespaces, so no node is removed, and nodes may have less room than they " +
			"show. Dump with -A, and include namespaces.")
		options.ScaleDown.Enabled = false
	}
	namespace, err := c.gatherConfigMaps(options)
	if err != nil {
		return nil, err
	}
	options.Namespace = namespace
	if err := c.applyWorkloads(); err != nil {
		return nil, err
	}
	c.noteGaps()
	c.noteDisabledKinds(options)

	ctx = klog.NewContext(ctx, logr.New(noteSink{c}))
	provider, err := c.provider(ctx, grouping)
	if err != nil {
		return nil, errors.New(strings.Join(append([]string{err.Error()}, c.allNotes()...), "\n  "))
	}
	if err := core.ValidateExpanders(ctx, options, provider); err != nil {
		return nil, fmt.Errorf("%w; give another --expander", err)
	}
	custom, err := c.dynamicClient(now)
	if err != nil {
		return nil, err
	}
	kube := c.client()
	cluster := core.OfflineCluster{Kube: kube, Informers: c.informers(kube), Dynamic: custom, Provider: provider, Now: now, Notes: c.allNotes}
	return core.PlanOffline(ctx, options, cluster)
}

func (c *Cluster) provider(ctx context.Context, grouping Grouping) (*provider, error) {
	groups, err := c.groups(ctx, grouping)
	if err != nil {
		return nil, err
	}
	if len(groups.Groups) == 0 {
		return nil, errors.New("no node group of the input is autoscaled; its provider's manual says what a group needs")
	}
	return newProvider(groups)
}
