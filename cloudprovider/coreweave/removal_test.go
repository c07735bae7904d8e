package coreweave

import (
	"errors"
	"net/http"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func TestEachNodeLowersTheTargetOnce(t *testing.T) {
	// The target is above the node count in the first two cases, so that the floor cannot hide a miscount.
	simulate(t, "duplicates", func(c *cluster) {
		g, nodes := c.startBootingPool(3, 3)
		c.Must(c.deleteNodes(g, nodes[0], nodes[1], nodes[0]))
		c.wantTarget(g, 4)
		c.Equal("patches", len(c.patches), 1)
	})
	simulate(t, "offered again while leaving", func(c *cluster) {
		g, nodes := c.startBootingPool(3, 3)
		c.Must(c.deleteNodes(g, nodes[0]))
		c.refresh()
		c.Must(c.deleteNodes(g, nodes[0]))
		c.wantTarget(g, 5)
	})
	simulate(t, "offered again after a restart", func(c *cluster) {
		g, nodes := c.startPool(3, nil)
		c.Must(c.deleteNodes(g, nodes[0]))
		c.start()
		c.Must(c.deleteNodes(c.group("a"), nodes[0]))
		c.wantTarget(c.group("a"), 2)
		c.Equal("has an instance", c.hasInstance(nodes[0]), false)
	})
	simulate(t, "a placeholder whose node has just arrived", func(c *cluster) {
		g, _ := c.startPool(0, object{"targetNodes": 1})
		placeholder := c.InstancesOf(g)[0].Node()
		c.addNode("a", "late")
		c.Must(c.deleteNodes(g, placeholder))
		c.wantTarget(g, 1)
	})
	simulate(t, "a placeholder's ID can be withdrawn again", func(c *cluster) {
		g, _ := c.startPool(0, nil)
		for range 2 {
			c.Must(g.IncreaseSize(c.Ctx, 1))
			c.Must(c.deleteNodes(g, c.InstancesOf(g)[0].Node()))
			c.wantTarget(g, 0)
		}
	})
	simulate(t, "no nodes, or one of another pool", func(c *cluster) {
		others := c.addPool("b", 1, nil)
		g, nodes := c.startPool(2, nil)
		c.Must(c.deleteNodes(g))
		c.WantError(c.deleteNodes(g, nodes[0], others[0]), "node b-0 does not belong")
		c.Equal("writes", len(c.patches)+len(c.kube.Actions()), 0)
	})
}

func TestNoNodeIsRemovedWhileALowerTargetWouldOnlyCancelAnOrder(t *testing.T) {
	for name, test := range map[string]struct {
		status  object
		removed bool
	}{
		"the status trails the order":          {object{"currentNodes": 2}, false},
		"queued":                               {object{"currentNodes": 2, "queuedNodes": 2}, false},
		"partly booting":                       {object{"currentNodes": 2, "inProgress": 1, "queuedNodes": 1}, false},
		"the status trails a node's arrival":   {object{"currentNodes": 1, "inProgress": 2}, false},
		"the status trails a node's departure": {object{"currentNodes": 3, "inProgress": 1}, false},
		"booting":                              {object{"currentNodes": 2, "inProgress": 2}, true},
	} {
		simulate(t, name, func(c *cluster) {
			g, nodes := c.startPool(2, nil)
			c.Must(g.IncreaseSize(c.Ctx, 2))
			c.edit("a", "status", test.status)
			c.Equal("removed", c.deleteNodes(g, nodes[0]) == nil, test.removed)
			c.Equal("tainted", hasDeletionTaint(c.liveNode("a-0")), test.removed)
			c.Equal("has an instance", c.hasInstance(nodes[0]), !test.removed)
			c.wantTarget(g, map[bool]int{true: 3, false: 4}[test.removed])
		})
	}
}

func (c *cluster) failNextNodeUpdate(err error) {
	failed := false
	c.kube.PrependReactor("update", "nodes", func(k8stesting.Action) (bool, runtime.Object, error) {
		defer func() { failed = true }()
		return !failed, nil, err
	})
}

func TestTheTaintIsThereBeforeTheTargetDrops(t *testing.T) {
	simulate(t, "a lifted taint is put back, and nothing else is written", func(c *cluster) {
		g, nodes := c.startPool(2, nil)
		want := nodes[0].DeepCopy()
		want.Spec.Taints = []corev1.Taint{{
			Key: "ToBeDeletedByClusterAutoscaler", Value: strconv.FormatInt(time.Now().Unix(), 10), Effect: corev1.TaintEffectNoSchedule,
		}}
		stale := nodes[0].DeepCopy()
		tainted(stale)
		c.intercept("patch", beforeServing(func() { c.Equal("node at the patch", c.liveNode("a-0"), want) }))
		c.Must(c.deleteNodes(g, stale))
		c.wantTarget(g, 1)
		c.Equal("node afterwards", c.liveNode("a-0"), want)
		var verbs []string
		for _, action := range c.kube.Actions() {
			verbs = append(verbs, action.GetVerb())
		}
		c.Equal("calls on nodes", verbs, []string{"get", "update"})
	})
	simulate(t, "a tainted node is only read", func(c *cluster) {
		node := c.addNode("a", "drained", tainted)
		g, _ := c.startPool(0, object{"targetNodes": 1})
		c.Must(c.deleteNodes(g, node))
		c.wantTarget(g, 0)
		c.Equal("calls on nodes", len(c.kube.Actions()), 1)
	})
	simulate(t, "a conflict on the node is retried", func(c *cluster) {
		g, nodes := c.startPool(1, nil)
		c.failNextNodeUpdate(apierrors.NewConflict(corev1.Resource("nodes"), "a-0", errors.New("changed")))
		c.Must(c.deleteNodes(g, nodes[0]))
		c.Equal("tainted", hasDeletionTaint(c.liveNode("a-0")), true)
	})
	simulate(t, "no taint, no patch", func(c *cluster) {
		g, nodes := c.startPool(1, nil)
		c.failNextNodeUpdate(errConnectionReset)
		c.WantError(c.deleteNodes(g, nodes[0]), "taint node a-0")
		c.wantTarget(g, 1)
	})
	simulate(t, "a node that is gone", func(c *cluster) {
		g, nodes := c.startPool(2, nil)
		c.Must(c.kube.Tracker().Delete(corev1.SchemeGroupVersion.WithResource("nodes"), "", "a-0"))
		c.Must(c.deleteNodes(g, nodes[0]))
		c.wantTarget(g, 1)
	})
	simulate(t, "a new node of the same name is left alone", func(c *cluster) {
		g, nodes := c.startPool(1, nil)
		c.removeNode(nodes[0])
		successor := c.addNode("a", "a-0", func(n *corev1.Node) { n.UID = "uid-new" })
		c.Must(c.deleteNodes(g, nodes[0]))
		c.wantTarget(g, 1)
		c.Equal("tainted", hasDeletionTaint(c.liveNode("a-0")), false)
		c.Equal("has an instance", c.hasInstance(successor), true)
	})
	simulate(t, "a node that has moved to another pool", func(c *cluster) {
		g, nodes := c.startPool(1, nil)
		c.removeNode(nodes[0])
		c.addNode("b", "a-0")
		c.Must(c.Store.Update(nodes[0]))
		c.WantError(c.deleteNodes(g, nodes[0]), "has changed")
		c.wantTarget(g, 1)
	})
}

func (c *cluster) resume(g cloudprovider.TaintSignalledGroup, nodes ...*corev1.Node) []string {
	var names []string
	for _, node := range g.ResumeRemovals(c.Ctx, nodes) {
		names = append(names, node.Name)
	}
	return names
}

func TestRemovalsResume(t *testing.T) {
	simulate(t, "up to the surplus, however often asked", func(c *cluster) {
		x, y, z := c.addNode("a", "x", tainted), c.addNode("a", "y", tainted), c.addNode("a", "z", tainted)
		stranger := c.addNode("b", "stranger", tainted)
		g, _ := c.startPool(1, object{"targetNodes": 2})
		c.Equal("resumed", c.resume(g, z, y, x, stranger), []string{"x", "y"})
		c.Equal("resumed again", c.resume(g, z, y), []string{"y"})
		c.Equal("have instances", []bool{c.hasInstance(x), c.hasInstance(y), c.hasInstance(z)}, []bool{false, false, true})
		c.Equal("calls", len(c.calls)+len(c.kube.Actions()), 0)
	})
	simulate(t, "none in a pool at its target", func(c *cluster) {
		node := c.addNode("a", "x", tainted)
		g, _ := c.startPool(1, object{"targetNodes": 2})
		c.Equal("resumed", c.resume(g, node), []string{})
	})
	simulate(t, "a terminating node uses none of the surplus", func(c *cluster) {
		x, y := c.addNode("a", "x", tainted, terminating), c.addNode("a", "y", tainted)
		g, _ := c.startPool(1, nil)
		c.Equal("resumed", c.resume(g, x, y), []string{"x", "y"})
	})
	for name, test := range map[string]struct {
		patch   interceptor
		resumed []string
	}{
		"an unknown outcome that took effect": {loseReply, []string{"x"}},
		"an unknown outcome that did not":     {loseRequest, nil},
	} {
		simulate(t, name, func(c *cluster) {
			node := c.addNode("a", "x", tainted)
			g, _ := c.startPool(1, object{"targetNodes": 2})
			c.intercept("patch", test.patch)
			c.intercept("get", nil, answer(http.StatusServiceUnavailable))
			c.Equal("is unknown", errors.Is(c.deleteNodes(g, node), cloudprovider.ErrUnknownOutcome), true)

			c.Equal("kept tainted before the refresh", c.resume(g, node), []string{"x"})
			c.refreshAfter(15*time.Minute - time.Second)
			c.Equal("kept tainted while the patch may land", c.resume(g, node), []string{"x"})
			c.refreshAfter(time.Second)
			c.Equal("resumed", c.resume(g, node), test.resumed)
			c.Equal("has an instance", c.hasInstance(node), test.resumed == nil)
		})
	}
}

func TestLeavingNodesHaveNoInstance(t *testing.T) {
	const warning = "has kept"
	simulate(t, "and do not hide the next node, until CKS has kept them for 15 minutes", func(c *cluster) {
		g, nodes := c.startPool(1, nil)
		c.Must(c.deleteNodes(g, nodes[0]))
		kept := time.Now().Add(15 * time.Minute)
		c.Must(g.IncreaseSize(c.Ctx, 1))
		c.refreshAfter(time.Until(kept) - time.Second)
		c.Must(c.deleteNodes(g, nodes[0]))
		c.Equal("has an instance", c.hasInstance(nodes[0]), false)
		c.Equal("instances", c.InstancesOf(g), []cloudprovider.Instance{
			{ID: "cw://a-0", State: cloudprovider.InstanceDeleting},
			{ID: "coreweave-placeholder://uid-a/0", State: cloudprovider.InstanceCreating, Placeholder: true},
		})

		c.refreshAfter(time.Second)
		c.Equal("has an instance once kept", c.hasInstance(nodes[0]), true)
		c.Equal("instances once kept", c.InstancesOf(g), []cloudprovider.Instance{{ID: "cw://a-0"}})
		c.Equal("resumed", c.resume(g, c.liveNode("a-0")), []string{})
		c.refresh()
		c.Equal("warnings", c.TimesLogged(warning, "a-0"), 1)
	})
	simulate(t, "for as long as the pool is over its target", func(c *cluster) {
		g, nodes := c.startPool(2, nil)
		c.Must(c.deleteNodes(g, nodes[0]))
		c.refreshAfter(time.Hour)
		c.Equal("has an instance", c.hasInstance(nodes[0]), false)
		c.Equal("warnings", c.TimesLogged(warning), 0)
	})
	simulate(t, "for as long as they terminate", func(c *cluster) {
		node := c.addNode("a", "x", terminating)
		g, _ := c.startPool(0, object{"targetNodes": 1})
		c.Must(c.deleteNodes(g, node))
		c.refreshAfter(time.Hour)
		c.Equal("has an instance", c.hasInstance(node), false)
	})
	simulate(t, "and are forgotten once gone", func(c *cluster) {
		g, nodes := c.startPool(1, nil)
		c.Must(c.deleteNodes(g, nodes[0]))
		c.removeNode(nodes[0])
		c.refreshAfter(time.Hour)
		c.Equal("has writes to remember", c.provider.(*provider).Status(g.ID()).Changing, false)
		c.Equal("warnings", c.TimesLogged(warning), 0)
	})
}
