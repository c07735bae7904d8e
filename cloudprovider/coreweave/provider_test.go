package coreweave

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func TestNew(t *testing.T) {
	simulate(t, "lists once and leaves the nodes alone", func(c *cluster) {
		opts := c.options()
		opts.Nodes = nil
		p, err := New(c.Ctx, opts)
		c.Must(err)
		c.Equal("name", p.Name(), "coreweave")
		c.Equal("calls", c.calls, []string{"list"})
		c.Equal("path", c.lastPath, "/apis/compute.coreweave.com/v1alpha1/nodepools")
	})
	simulate(t, "missing CRD", func(c *cluster) {
		c.intercept("list", answer(http.StatusNotFound))
		_, err := New(c.Ctx, c.options())
		c.WantError(err, "does not serve nodepools.compute.coreweave.com")
		c.Equal("line breaks", strings.Count(fmt.Sprint(err), "\n"), 0)
	})
	simulate(t, "a missing permission is left to Refresh", func(c *cluster) {
		c.intercept("list", answer(http.StatusForbidden), answer(http.StatusForbidden))
		p, err := New(c.Ctx, c.options())
		c.Must(err)
		err = p.Refresh(c.Ctx)
		c.WantError(err, "list nodepools.compute.coreweave.com: the server says Forbidden")
		c.Equal("IsForbidden", apierrors.IsForbidden(err), true)
	})
	simulate(t, "group flags are ignored aloud", func(c *cluster) {
		opts := c.options()
		opts.NodeGroupSpecs = []string{"1:3:a"}
		p, err := New(c.Ctx, opts)
		c.Must(err)
		c.Must(p.Refresh(c.Ctx))
		c.Equal("groups", len(p.NodeGroups()), 0)
		c.Equal("log lines", c.TimesLogged("Ignoring --nodes"), 1)
	})
}

func TestGroups(t *testing.T) {
	simulate(t, "identity, bounds and order", func(c *cluster) {
		for _, name := range []string{"d", "b", "c", "e", "a"} {
			c.addPool(name, 3, object{"minNodes": 2, "maxNodes": 7})
		}
		c.start()
		c.Equal("groups", c.groupNames(), []string{"a", "b", "c", "d", "e"})
		g := c.group("b")
		c.Equal("ID", g.ID(), "uid-b")
		c.Equal("bounds", []int{g.MinSize(), g.MaxSize()}, []int{2, 7})
		c.wantTarget(g, 3)
	})
	for reason, spec := range map[string]object{
		"has spec.targetRacks":            {"targetRacks": 1},
		"has no spec.targetNodes":         {"targetNodes": nil},
		"spec.minNodes (11) is above":     {"minNodes": 11},
		"spec.targetNodes is above 10000": {"targetNodes": 2_000_000_000},
	} {
		simulate(t, reason, func(c *cluster) {
			c.addPool("bad", 0, spec)
			c.startPool(0, nil)
			c.refresh()
			c.Equal("groups", c.groupNames(), []string{"a"})
			c.Equal("log lines", c.TimesLogged(`group="bad"`, reason), 1)
		})
	}
	simulate(t, "a namespaced pool is written in its namespace", func(c *cluster) {
		c.addPool("a", 0, nil)
		c.edit("a", "metadata", object{"namespace": "team"})
		c.start()
		c.Must(c.group("a").IncreaseSize(c.Ctx, 1))
		c.Equal("path", c.lastPath, "/apis/compute.coreweave.com/v1alpha1/namespaces/team/nodepools/a")
	})
}

func TestNodeGroupForNode(t *testing.T) {
	simulate(t, "goes by UID, without calls", func(c *cluster) {
		off := c.addPool("off", 1, nil)
		g, nodes := c.startPool(1, object{"targetNodes": 2})
		c.edit("off", "spec", object{"autoscaling": false})
		c.refresh()
		c.calls = nil
		for name, test := range map[string]struct {
			node *corev1.Node
			want cloudprovider.NodeGroup
		}{
			"member":       {nodes[0], g},
			"placeholder":  {c.InstancesOf(g)[1].Node(), g},
			"switched off": {off[0], nil},
			"no label":     {&corev1.Node{}, nil},
			"former pool":  {c.addNode("a", "old", func(n *corev1.Node) { n.Labels[poolUIDLabel] = "uid-old" }), nil},
		} {
			if got, err := c.provider.NodeGroupForNode(c.Ctx, test.node); got != test.want || err != nil {
				c.Errorf("%s: got %v, %v", name, got, err)
			}
		}
		c.template(g)
		c.Equal("has an instance", c.hasInstance(nodes[0]), true)
		c.Equal("calls", len(c.calls)+len(c.kube.Actions()), 0)
	})
}

func TestNodesOfOtherPoolsHaveInstances(t *testing.T) {
	simulate(t, "pool that is not autoscaled", func(c *cluster) {
		nodes := c.addPool("fixed", 1, object{"autoscaling": nil})
		c.start()
		c.Equal("groups", c.groupNames(), []string{})
		c.Equal("has an instance", c.hasInstance(nodes[0]), true)
	})
	simulate(t, "node of no pool", func(c *cluster) {
		c.start()
		_, err := c.provider.HasInstance(c.Ctx, &corev1.Node{})
		c.Equal("is ErrNotImplemented", errors.Is(err, cloudprovider.ErrNotImplemented), true)
	})
}

func TestARefreshReplacesAllGroupsOrNone(t *testing.T) {
	simulate(t, "groups work during a list and after it fails", func(c *cluster) {
		g, nodes := c.startPool(2, nil)
		c.intercept("list", func(context.Context, func() *http.Response) (*http.Response, error) {
			c.Equal("groups during the list", c.groupNames(), []string{"a"})
			c.Must(c.deleteNodes(g, nodes[0]))
			return statusReply(http.StatusInternalServerError), nil
		})
		c.WantError(c.provider.Refresh(c.Ctx), "Internal Server Error")
		c.Equal("groups", c.groupNames(), []string{"a"})
		c.wantTarget(g, 1)
	})
	simulate(t, "bad pools are skipped singly", func(c *cluster) {
		c.pools["nameless"] = object{"metadata": object{"uid": "uid-nameless"}, "spec": object{"autoscaling": true, "targetNodes": 0}}
		c.pools["garbled"] = object{"metadata": 7}
		c.startPool(0, nil)
		c.refresh()
		c.Equal("groups", c.groupNames(), []string{"a"})
		c.Equal("warnings", c.TimesLogged("NodePool is not autoscaled"), 2)
	})
	simulate(t, "a list from before a write does not undo it", func(c *cluster) {
		g, _ := c.startPool(1, nil)
		c.intercept("list", beforeReplying(func() { c.Must(g.IncreaseSize(c.Ctx, 2)) }))
		c.refresh()
		c.wantTarget(c.group("a"), 3)

		c.edit("a", "spec", object{"targetNodes": 5})
		c.refresh()
		c.wantTarget(g, 5)
	})
	simulate(t, "a list during a delete does not show the target without the leaving node", func(c *cluster) {
		g, nodes := c.startPool(2, nil)
		c.intercept("patch", beforeReplying(func() {
			c.refresh()
			c.wantCachedTarget(g, 1)
			c.Equal("has an instance meanwhile", c.hasInstance(nodes[0]), false)
		}))
		c.Must(c.deleteNodes(g, nodes[0]))
		c.wantTarget(g, 1)
		c.Equal("has an instance", c.hasInstance(nodes[0]), false)
	})
}

func TestFaultyFieldsAreNamed(t *testing.T) {
	heading := map[bool]string{true: "has a faulty field", false: "is not autoscaled"}
	for _, test := range []struct {
		field             string
		value             any
		group, noTemplate bool
	}{
		{field: "spec.autoscaling", value: "true"},
		{field: "spec.targetNodes", value: "3"},
		{field: "spec.targetNodes", value: -1},
		{field: "spec.minNodes", value: 1.5},
		{field: "spec.maxNodes", value: "10"},
		{field: "spec.maxNodes", value: nil, group: true},
		{field: "spec.instanceType", value: 5, group: true, noTemplate: true},
		{field: "spec.instanceType", value: nil, group: true, noTemplate: true},
		{field: "spec.nodeLabels", value: object{"tier": 1}, group: true, noTemplate: true},
		{field: "spec.nodeTaints", value: []string{"dedicated"}, group: true, noTemplate: true},
		{field: "status.inProgress", value: "1", group: true},
		{field: "status.queuedNodes", value: true, group: true},
		{field: "status.conditions", value: "none", group: true},
	} {
		simulate(t, fmt.Sprint(test.field, "=", test.value), func(c *cluster) {
			c.addPool("a", 0, nil)
			section, field, _ := strings.Cut(test.field, ".")
			c.edit("a", section, object{field: test.value})
			c.start()
			c.refresh()
			c.Equal("warnings", c.TimesLogged(heading[test.group], `group="a"`, test.field), 1)
			c.Equal("is a group", len(c.groupNames()) == 1, test.group)
			if test.group {
				_, err := c.group("a").TemplateNodeInfo(c.Ctx)
				c.Equal("lacks a template", errors.Is(err, cloudprovider.ErrNoTemplate), test.noTemplate)
			}
		})
	}
}

func TestCallsHaveDeadlinesAndSetUpCanFail(t *testing.T) {
	for verb, call := range map[string]func(*cluster) error{
		"list": func(c *cluster) error { return c.provider.Refresh(c.Ctx) },
		"get":  func(c *cluster) error { return c.group("a").IncreaseSize(c.Ctx, 1) },
	} {
		simulate(t, verb, func(c *cluster) {
			c.startPool(0, nil)
			c.intercept(verb, hang)
			start := time.Now()
			c.WantError(call(c), "deadline exceeded")
			c.Equal("wait", time.Since(start), 30*time.Second)
		})
	}
	simulate(t, "patch", func(c *cluster) {
		g, _ := c.startPool(0, nil)
		c.intercept("patch", hang)
		c.Must(g.IncreaseSize(c.Ctx, 1))
		c.wantTarget(g, 1)
	})
	simulate(t, "client set-up", func(c *cluster) {
		opts := c.options()
		opts.RESTConfig = &rest.Config{Host: "https://127.0.0.1", TLSClientConfig: rest.TLSClientConfig{CAData: []byte("no certificate")}}
		_, err := New(c.Ctx, opts)
		c.WantError(err, "set up a client")
	})
}

// BenchmarkLoop is what one loop asks of the provider for 200 pools and 5,000 nodes.
func BenchmarkLoop(b *testing.B) {
	c := newCluster(b)
	var nodes []*corev1.Node
	for i := range 200 {
		nodes = append(nodes, c.addPool(fmt.Sprint("pool", i), 25, object{"maxNodes": 50})...)
	}
	c.start()
	for b.Loop() {
		c.refresh()
		for _, node := range nodes {
			_, _ = c.provider.NodeGroupForNode(c.Ctx, node)
			_, _ = c.provider.HasInstance(c.Ctx, node)
		}
		for _, g := range c.provider.NodeGroups() {
			c.InstancesOf(g)
			c.template(g)
		}
	}
}
