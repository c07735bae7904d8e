package gce

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/gce/fakegce"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Harness{SameGoroutine: true, NewCloud: func(t *testing.T, groups []conformance.Group) conformance.Cloud {
		c := cloud{newWorld(t), map[string]*fakegce.MIG{}}
		c.PageSize = 1
		for _, g := range groups {
			c.migs[g.Name] = c.add(g.Name, g.Min, g.Max, g.Nodes)
			c.migs[g.Name].ListManagedInstancesResults = "PAGINATED"
		}
		return c
	}})
}

type cloud struct {
	*world
	migs map[string]*fakegce.MIG
}

func (c cloud) Settle(group string) []*corev1.Node { return c.settle(c.migs[group]) }

func (c cloud) LoseNextReply() { c.InterceptNextWrite(func(apply func()) { apply() }) }

func (c cloud) InterceptNextWrite(handle func(apply func())) {
	c.server.Edit(func(s *fakegce.State) {
		s.Intercept = func(call fakegce.Call) fakegce.Fault {
			if !call.IsWrite() {
				return fakegce.Fault{}
			}
			s.Intercept = nil
			return fakegce.Fault{Handle: handle}
		}
	})
}

func (c cloud) SellOut(group string) {
	c.server.Edit(func(*fakegce.State) { c.migs[group].SoldOut = true })
}

func (c cloud) Hang() {
	c.server.Edit(func(s *fakegce.State) {
		s.Intercept = func(fakegce.Call) fakegce.Fault { return fakegce.Fault{Hang: true} }
	})
}

func (c cloud) ClearProviderID(name string) {
	node := &corev1.Node{}
	node.Name = name
	c.Must(c.Store.Update(node))
}

func (c cloud) AddLookalike(group string) (untouched func() bool) {
	m := c.AddMIG(group, "n1-standard-4", 1)
	m.Project = "another"
	return func() bool { return m.TargetSize == 1 && len(m.Deleted) == 0 }
}
