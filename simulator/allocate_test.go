package simulator

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

func selecting(expression string) resourcev1.ResourceClaimSpec {
	spec := fixture.Want(fixture.NVIDIA, 1, "")
	spec.Devices.Requests[0].Exactly.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
	return spec
}

// claimSpec draws from few specs, so that the same question comes up on many nodes.
func (c *cluster) claimSpec() resourcev1.ResourceClaimSpec {
	const attributes = `device.attributes["` + fixture.NVIDIA + `"]`
	spec := fixture.Want(fixture.NVIDIA, pick[int64](c, 1, 2, 3), pick(c, "type=gpu", "type=mig"))
	first := spec.Devices.Requests[0].Exactly
	switch c.IntN(10) {
	case 0:
		return selecting(fmt.Sprintf(pick(c, `%s.uuid == %q`, `%s["uu" + "id"] == %q`, `%s["\x75uid"] == %q`),
			attributes, fixture.UUID("node-1", 0)))
	case 1:
		return selecting(attributes + ".absent == 1")
	case 2:
		first.AllocationMode = resourcev1.DeviceAllocationModeAll
		first.Count = 0
	case 3:
		first.AdminAccess = new(true)
	case 4:
		spec.Devices.Constraints = []resourcev1.DeviceConstraint{
			{MatchAttribute: new(resourcev1.FullyQualifiedName(fixture.NVIDIA + "/parentUUID"))},
		}
	case 5:
		second := fixture.Want(fixture.NVIDIA, 1, pick(c, "", "type=gpu")).Devices.Requests[0]
		second.Name = "second"
		spec.Devices.Requests = append(spec.Devices.Requests, second)
	case 6:
		spec.Devices.Requests[0] = resourcev1.DeviceRequest{Name: "either", FirstAvailable: []resourcev1.DeviceSubRequest{
			{Name: "many", DeviceClassName: fixture.NVIDIA, AllocationMode: first.AllocationMode, Count: 4},
			{Name: "few", DeviceClassName: fixture.NVIDIA, AllocationMode: first.AllocationMode, Count: 1, Selectors: first.Selectors},
		}}
	}
	return spec
}

// invalidPool has one faulty partition, for which the allocator passes over all of the pool.
func (c *cluster) invalidPool(node string) []*resourcev1.ResourceSlice {
	pool := fixture.DynamicMIG(node, 2)
	partitions := slices.DeleteFunc(slices.Clone(pool[0].Spec.Devices), func(d resourcev1.Device) bool { return d.Name == "gpu-0" })
	extra := *partitions[0].DeepCopy()
	if c.sometimes(2) {
		extra.Name = "dangling"
		extra.ConsumesCounters[0].CounterSet = "absent"
	}
	pool[0].Spec.Devices = append(pool[0].Spec.Devices, extra)
	return pool
}

func (c *cluster) addClaimant(name string, spec resourcev1.ResourceClaimSpec) {
	pod := fixture.Pod(name, "cpu=1m")
	c.set(fixture.ClaimFor(pod, "gpu", spec), true)
	c.set(pod, true)
}

func TestReusedAllocationsAnswerAsTheUnmodifiedSchedulerDoes(t *testing.T) {
	var asked, answers int
	forSeeds(t, 12, func(c *cluster) {
		for i := range 6 {
			node := c.node(fmt.Sprint("node-", i))
			c.set(node, true)
			for _, slice := range pick(c, fixture.GPUs(node.Name, 3), fixture.GPUs(node.Name, 3), fixture.SharedGPUs(node.Name, 2),
				fixture.DynamicMIG(node.Name, 2), fixture.DynamicMIG(node.Name, 2), fixture.StaticMIG(node.Name, 2, 3, 3),
				c.invalidPool(node.Name)) {
				c.set(slice, true)
			}
		}
		for _, slice := range pick(c, nil, fixture.NICs("fabric", 1), fixture.NICs("fabric", 1), fixture.GPUs("fabric", 1)) {
			slice.Spec.NodeName = nil
			slice.Spec.NodeSelector = zoneSelector("a")
			c.set(slice, true)
		}
		for i := range 30 {
			if name := fmt.Sprint("pod-", i); c.sometimes(6) {
				c.set(fixture.Pod(name, extendedGPU+pick(c, "=1", "=2")), true)
			} else if c.sometimes(6) {
				c.set(fixture.Pod(name, "cpu=1m", fixture.Sharing("common")), true)
			} else {
				c.addClaimant(name, c.claimSpec())
			}
		}
		c.set(fixture.Claim("common", fixture.Want(fixture.NVIDIA, 1, "")), true)
		s := c.snapshot()
		waiting := slices.SortedFunc(s.Unplaced(), ComparePods)
		for range 3 {
			r := c.reference(s)
			for _, pod := range waiting {
				for _, node := range s.Nodes() {
					c.compare(s, pod, node, r.verdict(pod, node))
					asked++
				}
			}
			waiting = slices.DeleteFunc(waiting, func(pod *Pod) bool { return c.sometimes(3) && s.Place(c.ctx, pod, pick(c, s.Nodes()...)) == nil })
		}
		for id, holders := range s.dra.holders {
			if holders > 1 {
				c.t.Errorf("device %s is allocated %d times", id, holders)
			}
		}
		for _, node := range s.Nodes() {
			for _, held := range s.Held(node) {
				if node.Devices().Driver(held.Driver).Device(held.Pool, held.Device) == nil {
					c.t.Errorf("a claim on %s holds %s/%s", node.Name(), held.Pool, held.Device)
				}
			}
		}
		answers += len(s.dra.allocations)
	})
	if answers == 0 || answers > asked/3 {
		t.Errorf("%d questions had %d remembered answers", asked, answers)
	}
}

// slowAllocator takes a second over each claim, in vain.
type slowAllocator struct {
	devicePlugin
	calls *int
}

func (p slowAllocator) Filter(context.Context, fwk.CycleState, *corev1.Pod, fwk.NodeInfo) *fwk.Status {
	*p.calls++
	time.Sleep(time.Second)
	return cannotAllocate
}

func TestSlowClaimIsSetAsideWithBackoff(t *testing.T) {
	forSeeds(t, 1, func(c *cluster) {
		for i := range 9 {
			name := fmt.Sprint("node-", i)
			c.set(fixture.Node(name, "cpu=8", time.Now()), true)
			c.set(fixture.GPUs(name, 3+i)[0], true)
		}
		c.addClaimant("slow", fixture.Want(fixture.NVIDIA, 1, ""))
		s, calls := c.snapshot(), 0
		s.scheduler.devices = slowAllocator{s.scheduler.devices, &calls}
		for _, step := range []struct {
			after time.Duration
			calls int
		}{{0, 2}, {50 * time.Second, 2}, {20 * time.Second, 4}, {70 * time.Second, 4}, {time.Minute, 6}} {
			time.Sleep(step.after)
			s.Sync()
			pod := slices.Collect(s.Unplaced())[0]
			if s.NewFirstFit(s.Nodes()).Place(c.ctx, pod, s.ClassOf(pod)) != nil || calls != step.calls {
				c.t.Errorf("after %v more, the allocator has run %d times, want %d and no place", step.after, calls, step.calls)
			}
			if refusal := s.Place(c.ctx, pod, s.Node("node-8")); refusal.String() != setAside.Message() {
				c.t.Errorf("the reason is %q", refusal)
			}
		}
	})
}

func TestAbsurdRequestsFitNowhere(t *testing.T) {
	forSeeds(t, 1, func(c *cluster) {
		c.set(fixture.Node("free", "cpu=8 memory=8Gi", time.Now()), true)
		s := c.snapshot()
		for _, requests := range []string{"cpu=1e19", "cpu=-500", "cpu=1e16", "memory=1e19", "cpu=1 memory=-1", "example.com/nic=1e30"} {
			pod := s.newPod(fixture.Pod("odd", requests))
			if s.Place(c.ctx, pod, s.Node("free")) == nil || s.NewFirstFit(s.Nodes()).Place(c.ctx, pod, s.ClassOf(pod)) != nil {
				c.t.Errorf("a pod with %s fits", requests)
			}
			s.Rollback(0)
		}
	})
}
