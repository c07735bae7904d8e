package coreweave

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func TestInstances(t *testing.T) {
	simulate(t, "nodes, then placeholders for the rest of the target", func(c *cluster) {
		c.addPool("other", 1, nil)
		c.addNode("a", "no-id", func(n *corev1.Node) { n.Spec.ProviderID = "" })
		c.addNode("a", "terminating", terminating)
		g, nodes := c.startPool(2, object{"targetNodes": 5})
		c.edit("a", "status", object{"currentNodes": 4, "inProgress": 2})
		c.Must(c.deleteNodes(g, nodes[1]))
		c.Equal("instances", c.InstancesOf(g), []cloudprovider.Instance{
			{ID: "cw://a-0", State: cloudprovider.InstanceRunning},
			{ID: "cw://a-1", State: cloudprovider.InstanceDeleting},
			{ID: "cw://terminating", State: cloudprovider.InstanceDeleting},
			{ID: "coreweave-placeholder://uid-a/0", State: cloudprovider.InstanceCreating, Placeholder: true},
			{ID: "coreweave-placeholder://uid-a/1", State: cloudprovider.InstanceCreating, Placeholder: true},
		})
	})
	simulate(t, "over the target", func(c *cluster) {
		g, _ := c.startPool(3, object{"targetNodes": 1})
		c.Equal("instances", len(c.InstancesOf(g)), 3)
	})
}

// failureCodes returns the code of each instance's failure, or "" for none.
func (c *cluster) failureCodes(g cloudprovider.NodeGroup) []string {
	var codes []string
	for _, instance := range c.InstancesOf(g) {
		code := ""
		if instance.Failure != nil {
			code = instance.Failure.Code
		}
		codes = append(codes, code)
	}
	return codes
}

func (c *cluster) refreshAfter(d time.Duration) {
	time.Sleep(d)
	c.refresh()
}

func conditions(list ...condition) object { return object{"conditions": list} }

func TestPlaceholdersCarryFailures(t *testing.T) {
	for cause, class := range map[condition]cloudprovider.FailureClass{
		{Type: "Quota", Reason: "Over"}:                         cloudprovider.OutOfResources,
		{Type: "Quota", Reason: "NotSet"}:                       cloudprovider.OutOfResources,
		{Type: "Capacity", Reason: "Partial"}:                   cloudprovider.OutOfResources,
		{Type: "Capacity", Reason: "PartialNodeAffinity"}:       cloudprovider.OutOfResources,
		{Type: "Capacity", Reason: "NoneAvailable"}:             cloudprovider.OutOfResources,
		{Type: "Capacity", Reason: "NoneAvailableNodeAffinity"}: cloudprovider.OutOfResources,
		{Type: "Validated", Reason: "Invalid"}:                  cloudprovider.OtherFailure,
		{Type: "Capacity", Reason: "QueuedAwaitingCapacity"}:    cloudprovider.OutOfResources,
		{Type: "Capacity", Reason: "InternalError"}:             "",
		{Type: "AtTarget", Reason: "UnderTarget"}:               "",
	} {
		simulate(t, cause.Type+" "+cause.Reason, func(c *cluster) {
			g, _ := c.startPool(0, object{"targetNodes": 1})
			cause.Message = "as CKS words it"
			c.edit("a", "status", conditions(cause))
			c.refresh()
			c.refreshAfter(time.Minute)
			var want *cloudprovider.Failure
			if class != "" {
				want = &cloudprovider.Failure{Class: class, Code: cause.Reason, Message: cause.Message}
			}
			c.Equal("failure", c.InstancesOf(g)[0].Failure, want)
		})
	}

	overQuota := condition{Type: "Quota", Reason: "Over"}
	simulate(t, "only beyond the nodes under way, and they can be withdrawn", func(c *cluster) {
		g, _ := c.startPool(1, object{"targetNodes": 5})
		c.edit("a", "status", conditions(condition{Type: "Capacity", Reason: "Sufficient"}, overQuota))
		c.edit("a", "status", object{"inProgress": 1, "queuedNodes": 1})
		c.refresh()
		c.refreshAfter(time.Minute)
		c.Equal("failures", c.failureCodes(g), []string{"", "", "", "Over", "Over"})

		instances := c.InstancesOf(g)
		c.Must(c.deleteNodes(g, instances[3].Node(), instances[4].Node()))
		c.wantTarget(g, 3)
		c.Equal("calls on nodes", len(c.kube.Actions()), 0)
	})
	simulate(t, "only after a minute of both the cause and the target", func(c *cluster) {
		g, _ := c.startPool(0, object{"targetNodes": 1})
		c.edit("a", "status", conditions(overQuota))
		c.refreshAfter(time.Hour)
		c.refreshAfter(59 * time.Second)
		c.Equal("new cause", c.failureCodes(g), []string{""})
		c.refreshAfter(time.Second)
		c.Equal("lasting cause", c.failureCodes(g), []string{"Over"})

		c.Must(g.IncreaseSize(c.Ctx, 1))
		c.refresh()
		c.refreshAfter(59 * time.Second)
		c.Equal("new target", c.failureCodes(g), []string{"", ""})
		c.refreshAfter(time.Second)
		c.Equal("lasting target", c.failureCodes(g), []string{"Over", "Over"})

		c.edit("a", "status", conditions())
		c.refresh()
		c.Equal("cause gone", c.failureCodes(g), []string{"", ""})
	})
}

func TestQueuedAndCappedNodesFail(t *testing.T) {
	const queued, capped = "QueuedAwaitingCapacity", "QuotaCapped"
	status := func(capacity string, current, inProgress, queuedNodes int) object {
		return object{
			"currentNodes": current, "inProgress": inProgress, "queuedNodes": queuedNodes,
			"conditions": []condition{{Type: "Quota", Reason: "Under"}, {Type: "Capacity", Reason: capacity}},
		}
	}
	// The pool has one node and a target of 4.
	for name, test := range map[string]struct {
		status object
		want   []string
	}{
		"sold out":                    {status(queued, 1, 1, 2), []string{"", "", queued, queued}},
		"queued with none available":  {status("NoneAvailable", 1, 2, 1), []string{"", "", "", "NoneAvailable"}},
		"capped":                      {status("Sufficient", 1, 1, 1), []string{"", "", "", capped}},
		"capped and sold out":         {status(queued, 1, 0, 1), []string{"", queued, queued, queued}},
		"all under way":               {status("Sufficient", 1, 2, 1), []string{"", "", "", ""}},
		"registered but not seen yet": {status("Sufficient", 4, 0, 0), []string{"", "", "", ""}},
		"no status":                   {nil, []string{"", "", "", ""}},
	} {
		simulate(t, name, func(c *cluster) {
			g, _ := c.startPool(1, object{"targetNodes": 4})
			c.edit("a", "status", test.status)
			c.refresh()
			c.Equal("failures at first", c.failureCodes(g), []string{"", "", "", ""})
			c.refreshAfter(time.Minute)
			c.Equal("failures", c.failureCodes(g), test.want)
		})
	}
	simulate(t, "not while the queue moves", func(c *cluster) {
		g, _ := c.startPool(1, object{"targetNodes": 4})
		for assigned := range 3 {
			c.edit("a", "status", status(queued, 1, assigned, 3-assigned))
			c.refresh()
			c.refreshAfter(50 * time.Second)
			c.Equal("failures", c.failureCodes(g), []string{"", "", "", ""})
		}
	})
}
