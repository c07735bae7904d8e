package aws

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/aws/fakeaws"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
)

func TestConformance(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) *world{"pipes": onPipes, "loopback": onLoopback} {
		t.Run(name, func(t *testing.T) {
			newCloud := func(t *testing.T, groups []conformance.Group) conformance.Cloud {
				w := connect(t)
				w.server.Edit(func(*fakeaws.State) {
					for _, g := range groups {
						w.add(g.Name, g.Min, g.Max, g.Nodes).Protect() // or no order could be withdrawn before it fails
					}
				})
				return cloud{w}
			}
			conformance.Run(t, conformance.Harness{RealTime: name == "loopback", NewCloud: newCloud})
		})
	}
}

type cloud struct{ *world }

func (c cloud) Settle(group string) (nodes []*corev1.Node) {
	c.server.Edit(func(s *fakeaws.State) {
		for _, node := range nodesOf(s.Groups[group]) {
			c.Must(c.Store.Delete(node))
		}
		s.Settle(s.Groups[group])
		nodes = nodesOf(s.Groups[group])
		for _, node := range nodes {
			c.Must(c.Store.Add(node))
		}
	})
	return nodes
}

func (c cloud) LoseNextReply() { c.InterceptNextWrite(func(apply func()) { apply() }) }

func (c cloud) InterceptNextWrite(handle func(apply func())) {
	c.server.Edit(func(s *fakeaws.State) {
		s.Intercept = func(call fakeaws.Call) fakeaws.Fault {
			if call.Action != setDesired && call.Action != terminate {
				return fakeaws.Fault{}
			}
			s.Intercept = nil
			return fakeaws.Fault{Handle: handle}
		}
	})
}

func (c cloud) SellOut(group string) {
	c.server.Edit(func(s *fakeaws.State) { s.Groups[group].SoldOut = true })
}

func (c cloud) Hang() {
	c.server.Edit(func(s *fakeaws.State) {
		s.Intercept = func(fakeaws.Call) fakeaws.Fault { return fakeaws.Fault{Hang: true} }
	})
}
