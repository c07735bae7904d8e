// Package providertest holds what the providers' tests have in common. Of the autoscaler it imports only the contract.
package providertest

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// Case is one test, with the log and the Nodes of its provider.
type Case struct {
	testing.TB
	// Ctx has a logger whose lines are kept, and shown if the test fails.
	Ctx context.Context
	// Store holds the Nodes.
	Store cache.Indexer

	log     ktesting.Buffer
	options []cmp.Option
}

// New keeps the log up to this verbosity. The options are for Equal.
func New(t testing.TB, verbosity int, options ...cmp.Option) *Case {
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.Verbosity(verbosity), ktesting.BufferLogs(true)))
	c := &Case{
		TB: t, Ctx: klog.NewContext(t.Context(), logger), Store: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil),
		log: logger.GetSink().(ktesting.Underlier).GetBuffer(), options: options,
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the provider's log:\n%s", c.Logs())
		}
	})
	return c
}

// Must ends the test after an error.
func (c *Case) Must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// WantError checks that there is an error, and that its text has this part.
func (c *Case) WantError(err error, part string) {
	c.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		c.Errorf("got the error %v, want one with %q", err, part)
	}
}

// Equal reports any difference.
func (c *Case) Equal(what string, got, want any) {
	c.Helper()
	if diff := cmp.Diff(want, got, c.options...); diff != "" {
		c.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Logs returns the log so far.
func (c *Case) Logs() string { return c.log.String() }

// TimesLogged counts the log's lines that have all the parts.
func (c *Case) TimesLogged(parts ...string) (n int) {
	for line := range strings.Lines(c.Logs()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			n++
		}
	}
	return n
}

// WantLogged checks how many of the log's lines have all the parts.
func (c *Case) WantLogged(times int, parts ...string) {
	c.Helper()
	if got := c.TimesLogged(parts...); got != times {
		c.Errorf("%d lines of the log have %q, want %d", got, parts, times)
	}
}

// Lister reads the store.
func (c *Case) Lister() corelisters.NodeLister { return corelisters.NewNodeLister(c.Store) }

// AllNodes returns the stored Nodes by name.
func (c *Case) AllNodes() []*corev1.Node {
	nodes, err := c.Lister().List(labels.Everything())
	c.Must(err)
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes
}

// Unidentify takes a stored Node's provider ID away.
func (c *Case) Unidentify(name string) {
	c.Helper()
	node, err := c.Lister().Get(name)
	c.Must(err)
	node = node.DeepCopy()
	node.Spec.ProviderID = ""
	c.Must(c.Store.Update(node))
}

// GroupIn returns the group that has this ID or name.
func (c *Case) GroupIn(provider cloudprovider.CloudProvider, key string) cloudprovider.NodeGroup {
	c.Helper()
	groups := provider.NodeGroups()
	i := slices.IndexFunc(groups, func(g cloudprovider.NodeGroup) bool { return g.ID() == key || g.Name() == key })
	if i < 0 {
		c.Fatalf("there is no group %s", key)
	}
	return groups[i]
}

// TargetOf returns the group's target.
func (c *Case) TargetOf(group cloudprovider.NodeGroup) int {
	c.Helper()
	target, err := group.TargetSize(c.Ctx)
	c.Must(err)
	return target
}

// InstancesOf returns the group's instances.
func (c *Case) InstancesOf(group cloudprovider.NodeGroup) []cloudprovider.Instance {
	c.Helper()
	instances, err := group.Instances(c.Ctx)
	c.Must(err)
	return instances
}
