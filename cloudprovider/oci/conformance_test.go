package oci

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/oci/fakeoci"
)

func TestConformance(t *testing.T) {
	for _, kind := range kinds {
		newCloud := func(t *testing.T, groups []conformance.Group) conformance.Cloud {
			c := cloud{newWorld(t, kind), map[string]*fakeoci.Pool{}}
			c.options.AutoDiscoverySpecs = nil
			for _, g := range groups {
				c.pools[g.Name] = c.add(g.Name, g.Nodes)
				c.pools[g.Name].Tags["group"] = g.Name
				c.options.AutoDiscoverySpecs = append(c.options.AutoDiscoverySpecs, c.discovery(fmt.Sprint("group=", g.Name), g.Min, g.Max))
			}
			return c
		}
		t.Run(string(kind), func(t *testing.T) { conformance.Run(t, conformance.Harness{NewCloud: newCloud, SameGoroutine: true}) })
	}
}

type cloud struct {
	*world
	pools map[string]*fakeoci.Pool
}

func (c cloud) Settle(group string) (nodes []*corev1.Node) {
	c.server.Edit(func(s *fakeoci.State) {
		pool := c.pools[group]
		before := slices.Clone(pool.Instances)
		s.Settle(pool)
		for _, instance := range before {
			if !slices.Contains(pool.Instances, instance) {
				c.Must(c.Store.Delete(nodeOf(instance)))
			}
		}
		for _, instance := range pool.Instances {
			if !slices.Contains(before, instance) {
				c.Must(c.Store.Add(nodeOf(instance)))
			}
			nodes = append(nodes, nodeOf(instance))
		}
	})
	return nodes
}

func (c cloud) LoseNextReply() { c.InterceptNextWrite(func(apply func()) { apply() }) }

func (c cloud) InterceptNextWrite(handle func(apply func())) {
	c.server.Edit(func(s *fakeoci.State) {
		c.onWrites(func(int) fakeoci.Fault {
			s.Intercept = nil
			return fakeoci.Fault{Handle: handle}
		})
	})
}

func (c cloud) SellOut(group string) {
	c.server.Edit(func(*fakeoci.State) { c.pools[group].Refusal = fakeoci.OutOfCapacity() })
}

func (c cloud) Hang() {
	c.server.Edit(func(*fakeoci.State) { c.fail("", fakeoci.Fault{Hang: true}) })
}

func (c cloud) ClearProviderID(node string) {
	c.editNode(node, func(node *corev1.Node) { node.Spec.ProviderID = "" })
}

// AddLookalike gives the other pool the same name and tags.
func (c cloud) AddLookalike(group string) (untouched func() bool) {
	var other *fakeoci.Pool
	c.server.Edit(func(s *fakeoci.State) {
		other = s.AddPool(c.kind, group, smallShape, 1)
		other.Tags = c.pools[group].Tags
		other.Cluster = "ocid1.cluster.oc1.phx.theirs"
	})
	return func() bool { return other.Size == 1 && len(other.Live()) == 1 }
}
