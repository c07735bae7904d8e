package coreweave

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Harness{SameGoroutine: true, NewCloud: func(t *testing.T, groups []conformance.Group) conformance.Cloud {
		c := &controller{cluster: newCluster(t), members: map[string][]*corev1.Node{}}
		for _, g := range groups {
			c.members[g.Name] = c.addPool(g.Name, g.Nodes, object{"minNodes": g.Min, "maxNodes": g.Max})
		}
		return c
	}})
}

// controller adds and removes nodes as CKS does.
type controller struct {
	*cluster
	members map[string][]*corev1.Node
	booted  int
	soldOut string
}

func (c *controller) NewProvider(ctx context.Context) (cloudprovider.CloudProvider, error) {
	return New(ctx, c.options())
}

func (c *controller) Settle(pool string) []*corev1.Node {
	target, err := strconv.Atoi(fmt.Sprint(c.pools[pool]["spec"].(object)["targetNodes"]))
	c.Must(err)
	nodes := c.members[pool]
	for len(nodes) > target {
		// Without a tainted node, CKS picks its own victim.
		i := max(slices.IndexFunc(nodes, func(n *corev1.Node) bool { return hasDeletionTaint(c.liveNode(n.Name)) }), 0)
		c.removeNode(nodes[i])
		nodes = slices.Delete(nodes, i, i+1)
	}
	for len(nodes) < target && pool != c.soldOut {
		c.booted++
		nodes = append(nodes, c.addNode(pool, fmt.Sprint(pool, "-new-", c.booted)))
	}
	c.members[pool] = nodes
	return slices.Clone(nodes)
}

func (c *controller) LoseNextReply() { c.intercept("patch", loseReply) }

func (c *controller) InterceptNextWrite(handle func(apply func())) {
	c.intercept("patch", func(_ context.Context, serve func() *http.Response) (*http.Response, error) {
		handle(func() { _ = serve().Body.Close() })
		return nil, errConnectionReset
	})
}

func (c *controller) ClearProviderID(name string) {
	for _, nodes := range c.members {
		if i := slices.IndexFunc(nodes, func(n *corev1.Node) bool { return n.Name == name }); i >= 0 {
			c.removeNode(nodes[i])
			nodes[i] = c.addNode(nodes[i].Labels[poolNameLabel], name, func(n *corev1.Node) { n.Spec.ProviderID = "" })
		}
	}
}

func (c *controller) SellOut(pool string) {
	c.soldOut = pool
	c.edit(pool, "status", object{"conditions": []object{{"type": "Capacity", "reason": "NoneAvailable"}}})
}

func (c *controller) Hang() {
	for _, verb := range []string{"list", "get", "patch"} {
		c.intercept(verb, slices.Repeat([]interceptor{hang}, 100)...)
	}
}
