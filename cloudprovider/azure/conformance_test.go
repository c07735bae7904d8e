package azure

import (
	"context"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/azure/fakeazure"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
)

func TestConformance(t *testing.T) {
	for mode, add := range map[string]func(*world, string, int) *fakeazure.Set{"Uniform": (*world).add, "Flexible": (*world).addFlexible} {
		t.Run(mode, func(t *testing.T) {
			newCloud := func(t *testing.T, groups []conformance.Group) conformance.Cloud {
				c := account{newWorld(t), map[string]*fakeazure.Set{}}
				for _, g := range groups {
					set := add(c.world, g.Name, g.Nodes)
					set.Tag("min", strconv.Itoa(g.Min))
					set.Tag("max", strconv.Itoa(g.Max))
					// Only units without a VM, in a scale set without an operation, can be withdrawn.
					set.LateVMs = true
					set.QuickOrders = true
					set.LateCapacity = mode == "Flexible"
					c.sets[g.Name] = set
				}
				return c
			}
			conformance.Run(t, conformance.Harness{NewCloud: newCloud, SameGoroutine: true})
		})
	}
}

type account struct {
	*world
	sets map[string]*fakeazure.Set
}

func (c account) NewProvider(context.Context) (cloudprovider.CloudProvider, error) { return c.build() }

func (c account) Settle(group string) []*corev1.Node { return c.settle(c.sets[group]) }

func (c account) LoseNextReply() { c.InterceptNextWrite(func(apply func()) { apply() }) }

func (c account) InterceptNextWrite(handle func(apply func())) {
	c.server.Edit(func(s *fakeazure.State) {
		s.Intercept = func(call fakeazure.Call) fakeazure.Fault {
			if call.Name != fakeazure.Update && call.Name != fakeazure.Delete {
				return fakeazure.Fault{}
			}
			s.Intercept = nil
			return fakeazure.Fault{Handle: handle}
		}
	})
}

func (c account) SellOut(group string) {
	c.server.Edit(func(*fakeazure.State) { c.sets[group].Failure = "AllocationFailed" })
}

func (c account) Hang() {
	c.server.Edit(func(s *fakeazure.State) {
		s.Intercept = func(fakeazure.Call) fakeazure.Fault { return fakeazure.Fault{Hang: true} }
	})
}

func (c account) ClearProviderID(name string) {
	for vm, node := range c.joined {
		if node.Name == name {
			c.joined[vm] = node.DeepCopy()
			c.joined[vm].Spec.ProviderID = ""
			c.Must(c.Store.Update(c.joined[vm]))
		}
	}
}

func (c account) AddLookalike(group string) func() bool {
	other := c.AddSet("another", group, "Standard_D2s_v5")
	other.Tags = c.sets[group].Tags
	other.Properties.OrchestrationMode = c.sets[group].Properties.OrchestrationMode
	other.Resize(1)
	other.Settle()
	return func() bool { return slices.Equal(other.History, []int{0, 1}) && other.VMs[0].State == "Succeeded" }
}
