package clusterapi

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
)

func TestConformance(t *testing.T) {
	for _, resource := range []string{deployments, machineSets, pools} {
		t.Run(resource, func(t *testing.T) {
			conformance.Run(t, conformance.Harness{
				SameGoroutine: true,
				NewCloud: func(t *testing.T, groups []conformance.Group) conformance.Cloud {
					c := &controllers{world: newWorld(t), resource: resource}
					c.options.AutoDiscoverySpecs = nil
					c.boot(c.create(machines, "control-plane", nil))
					for _, g := range groups {
						at, _ := c.add(resource, g.Name, g.Nodes)
						c.annotate(at, fields{minSize: fmt.Sprint(g.Min), maxSize: fmt.Sprint(g.Max)})
					}
					return c
				},
			})
		})
	}
}

// controllers add and remove machines as Cluster API does.
type controllers struct {
	*world
	resource, soldOut string
}

func (c *controllers) Settle(name string) []*corev1.Node {
	g := address{c.resource, c.namespace, name}
	for members := c.machinesIn(g); len(members) > c.replicas(g); members = c.machinesIn(g) {
		// Without a marked Machine, Cluster API picks its own victim.
		victim := members[max(slices.IndexFunc(members, func(m address) bool { return slices.Contains(c.marked(), m.name) }), 0)]
		c.remove(victim)
		if node, err := c.options.Nodes.Get(victim.name); err == nil {
			c.Must(c.Store.Delete(node))
		}
	}
	for len(c.machinesIn(g)) < c.replicas(g) {
		if machine := c.addMachine(g); name == c.soldOut {
			c.setStatus(machine, fields{"phase": "Failed", "failureReason": "InsufficientResources", "failureMessage": "no capacity"})
		} else {
			c.boot(machine)
		}
	}
	c.listMembers(g)
	return c.nodesIn(g)
}

func (c *controllers) LoseNextReply() { c.next("patch "+c.resource+"/scale", replaceReply(disconnect)) }

func (c *controllers) InterceptNextWrite(handle func(apply func())) {
	c.next("patch "+c.resource+"/scale", func(ctx context.Context, serve func() *http.Response) (*http.Response, error) {
		handle(func() { _ = serve().Body.Close() })
		return disconnect(ctx, nil)
	})
}

func (c *controllers) ClearProviderID(node string) { c.register(node, "") }

func (c *controllers) AddLookalike(name string) (untouched func() bool) {
	c.namespace = "other"
	defer func() { c.namespace = "default" }()
	g, nodes := c.add(c.resource, name, 1)
	c.Must(c.Store.Delete(nodes[0]))
	return func() bool { return c.replicas(g) == 1 && len(c.marked()) == 0 }
}

func (c *controllers) SellOut(name string) { c.soldOut = name }

func (c *controllers) Hang() { c.always("*", hang) }
