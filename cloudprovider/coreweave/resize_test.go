package coreweave

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func TestWritesKeepOtherEdits(t *testing.T) {
	simulate(t, "edit since the refresh", func(c *cluster) {
		g, _ := c.startPool(1, nil)
		c.edit("a", "spec", object{"targetNodes": 4})
		c.Must(g.IncreaseSize(c.Ctx, 2))
		c.wantTarget(g, 6)
		c.Equal("patches", c.patches, []string{`{"metadata":{"resourceVersion":"2"},"spec":{"targetNodes":6}}`})
	})
	simulate(t, "edit between the read and the patch", func(c *cluster) {
		g, _ := c.startPool(1, nil)
		c.intercept("patch", beforeServing(func() { c.edit("a", "spec", object{"targetNodes": 2}) }))
		c.Must(g.IncreaseSize(c.Ctx, 1))
		c.wantTarget(g, 3)
	})
	simulate(t, "five retries and no more", func(c *cluster) {
		g, _ := c.startPool(1, nil)
		statusUpdate := beforeServing(func() { c.edit("a", "status", nil) })
		c.intercept("patch", slices.Repeat([]interceptor{statusUpdate}, 5)...)
		c.Must(g.IncreaseSize(c.Ctx, 1))
		c.intercept("patch", slices.Repeat([]interceptor{statusUpdate}, 6)...)
		c.Equal("IsConflict", apierrors.IsConflict(g.IncreaseSize(c.Ctx, 1)), true)
		c.wantTarget(g, 2)
	})
}

func TestWritesToAPoolTakeTurns(t *testing.T) {
	simulate(t, "across refreshes", func(c *cluster) {
		_, nodes := c.startPool(8, object{"maxNodes": 20})
		c.intercept("patch", slices.Repeat([]interceptor{beforeServing(func() { time.Sleep(time.Second) })}, 9)...)
		var writes sync.WaitGroup
		for _, node := range nodes {
			g := c.group("a")
			writes.Go(func() { c.Equal("delete", c.deleteNodes(g, node), nil) })
			synctest.Wait()
			c.refresh()
		}
		writes.Go(func() { c.Equal("increase", c.group("a").IncreaseSize(c.Ctx, 3), nil) })
		writes.Wait()
		c.wantTarget(c.group("a"), 3)
		c.Equal("writes", slices.DeleteFunc(c.calls, func(verb string) bool { return verb == "list" }),
			slices.Repeat([]string{"get", "patch"}, 9))
	})
	simulate(t, "a slow pool holds up only its own writes, and they can give up", func(c *cluster) {
		c.addPool("b", 0, nil)
		g, _ := c.startPool(0, nil)
		c.intercept("patch", beforeServing(func() {
			c.Must(c.group("b").IncreaseSize(c.Ctx, 1))
			ctx, cancel := context.WithTimeout(c.Ctx, time.Second)
			defer cancel()
			c.WantError(g.IncreaseSize(ctx, 5), "deadline exceeded")
		}))
		c.Must(g.IncreaseSize(c.Ctx, 2))
		c.wantTarget(g, 2)
		c.wantTarget(c.group("b"), 1)
	})
}

func TestOutcomesAreSettled(t *testing.T) {
	simulate(t, "the reply is enough", func(c *cluster) {
		g, _ := c.startPool(1, nil)
		c.Must(g.IncreaseSize(c.Ctx, 2))
		c.Equal("calls", c.calls, []string{"get", "patch"})
		c.wantTarget(g, 3)
	})

	// Each case scripts the server for a rise from 1 to 3.
	for name, test := range map[string]struct {
		script           func(c *cluster)
		target           int
		refused, unknown bool
	}{
		"lost reply":   {script: func(c *cluster) { c.intercept("patch", loseReply) }, target: 3},
		"lost request": {script: func(c *cluster) { c.intercept("patch", loseRequest) }, target: 3},
		"throttled":    {script: func(c *cluster) { c.intercept("patch", answer(http.StatusTooManyRequests)) }, target: 3},
		"forbidden":    {script: func(c *cluster) { c.intercept("patch", answer(http.StatusForbidden)) }, target: 1, refused: true},
		"lost request, then a status update": {target: 3, script: func(c *cluster) {
			c.intercept("patch", loseRequest)
			c.intercept("get", nil, beforeServing(func() { c.edit("a", "status", nil) }))
		}},
		"done, but answered with Retry-After": {target: 3, script: func(c *cluster) {
			c.intercept("patch", func(_ context.Context, serve func() *http.Response) (*http.Response, error) {
				_ = serve().Body.Close()
				response := statusReply(http.StatusGatewayTimeout)
				response.Header.Set("Retry-After", "1")
				return response, nil
			})
		}},
		"the first copy lands just before the second": {target: 3, script: func(c *cluster) {
			var delayed func() *http.Response
			c.intercept("patch", func(_ context.Context, serve func() *http.Response) (*http.Response, error) {
				delayed = serve
				return nil, errConnectionReset
			}, beforeServing(func() { _ = delayed().Body.Close() }))
		}},
		"lost reply, then no reading": {target: 3, unknown: true, script: func(c *cluster) {
			c.intercept("patch", loseReply)
			c.intercept("get", nil, answer(http.StatusServiceUnavailable))
		}},
		"lost reply, then another's edit": {target: 7, script: func(c *cluster) {
			c.intercept("patch", loseReply)
			c.intercept("get", nil, beforeServing(func() { c.edit("a", "spec", object{"targetNodes": 7}) }))
		}},
		"never an answer": {target: 1, unknown: true, script: func(c *cluster) {
			c.intercept("patch", slices.Repeat([]interceptor{loseRequest}, 6)...)
		}},
	} {
		simulate(t, name, func(c *cluster) {
			g, _ := c.startPool(1, nil)
			test.script(c)
			err := g.IncreaseSize(c.Ctx, 2)
			if (err != nil) != (test.refused || test.unknown) || errors.Is(err, cloudprovider.ErrUnknownOutcome) != test.unknown {
				c.Errorf("got error %v; want refused %t, unknown %t", err, test.refused, test.unknown)
			}
			if err != nil {
				c.refreshAfter(5 * time.Minute)
			}
			c.wantTarget(g, test.target)
		})
	}

	simulate(t, "cancelled during the patch", func(c *cluster) {
		g, _ := c.startPool(1, nil)
		ctx, cancel := context.WithTimeout(c.Ctx, time.Second)
		defer cancel()
		c.intercept("patch", hang)
		c.Equal("is unknown", errors.Is(g.IncreaseSize(ctx, 1), cloudprovider.ErrUnknownOutcome), true)
	})
	simulate(t, "a delete whose reply is lost succeeds", func(c *cluster) {
		g, nodes := c.startBootingPool(2, 2)
		c.intercept("patch", loseReply)
		c.Must(c.deleteNodes(g, nodes[0]))
		c.wantTarget(g, 3)
		c.Equal("has an instance", c.hasInstance(nodes[0]), false)
	})
}

func TestDecreaseWithdrawsOnlyMissingNodes(t *testing.T) {
	for _, test := range []struct{ nodes, minNodes, target, delta, want int }{
		{nodes: 2, target: 5, delta: -2, want: 3},
		{nodes: 2, target: 5, delta: -4, want: 2},
		{nodes: 2, target: 5, delta: math.MinInt, want: 2},
		{nodes: 2, target: 5, minNodes: 4, delta: -3, want: 4},
		{nodes: 2, target: 2, delta: -1, want: 2},
		{nodes: 3, target: 1, delta: -1, want: 1},
	} {
		simulate(t, fmt.Sprintf("%+v", test), func(c *cluster) {
			g, _ := c.startPool(test.nodes, object{"targetNodes": test.target, "minNodes": test.minNodes})
			c.Equal("refused", g.DecreaseTargetSize(c.Ctx, test.delta) != nil, test.want == test.target)
			c.wantTarget(g, test.want)
			c.Equal("patched", len(c.patches) > 0, test.want != test.target)
		})
	}
	simulate(t, "a node that arrived since the refresh stays", func(c *cluster) {
		g, _ := c.startPool(0, object{"targetNodes": 2})
		c.addNode("a", "late")
		c.Must(g.DecreaseTargetSize(c.Ctx, -2))
		c.wantTarget(g, 1)
	})
	simulate(t, "the delta is negative", func(c *cluster) {
		g, _ := c.startPool(0, object{"targetNodes": 2})
		c.WantError(g.DecreaseTargetSize(c.Ctx, 0), "must be negative")
		c.WantError(g.DecreaseTargetSize(c.Ctx, 1), "must be negative")
		c.wantTarget(g, 2)
	})
}

func TestOnlyTheBoundBeingApproachedCounts(t *testing.T) {
	simulate(t, "increase", func(c *cluster) {
		g, _ := c.startPool(1, object{"minNodes": 5})
		c.WantError(g.IncreaseSize(c.Ctx, 0), "must be positive")
		c.WantError(g.IncreaseSize(c.Ctx, -1), "must be positive")
		c.WantError(g.IncreaseSize(c.Ctx, 10), "maximum of 10")
		c.WantError(g.IncreaseSize(c.Ctx, math.MaxInt), "maximum of 10")
		c.Must(g.IncreaseSize(c.Ctx, 1))
		c.wantTarget(g, 2)
		c.Must(g.IncreaseSize(c.Ctx, 8))
		c.wantTarget(g, 10)
	})
	simulate(t, "delete", func(c *cluster) {
		g, nodes := c.startPool(4, object{"minNodes": 2, "maxNodes": 2})
		c.Must(c.deleteNodes(g, nodes[0]))
		c.wantTarget(g, 3)
		c.WantError(c.deleteNodes(g, nodes[1], nodes[2]), "minimum of 2")
		c.Equal("tainted by the refused call", hasDeletionTaint(c.liveNode("a-1")), false)
		c.Equal("has an instance", c.hasInstance(nodes[1]), true)
		c.Must(c.deleteNodes(g, nodes[1]))
		c.wantTarget(g, 2)
	})
	simulate(t, "placeholders at the minimum", func(c *cluster) {
		g, _ := c.startPool(0, object{"minNodes": 1, "targetNodes": 1})
		c.Must(c.deleteNodes(g, c.InstancesOf(g)[0].Node()))
		c.wantTarget(g, 1)
	})
}

func TestWritesReachOnlyTheSameLivePool(t *testing.T) {
	for reason, test := range map[string]struct {
		section string
		fields  object
		groups  int
	}{
		"replaced by a new pool":       {"metadata", object{"uid": "uid-new"}, 1},
		"being deleted":                {"metadata", object{"deletionTimestamp": "2000-01-01T00:00:00Z"}, 0},
		"spec.autoscaling is not true": {"spec", object{"autoscaling": false}, 0},
	} {
		simulate(t, reason, func(c *cluster) {
			g, nodes := c.startPool(1, object{"targetNodes": 2})
			c.edit("a", test.section, test.fields)
			c.WantError(g.IncreaseSize(c.Ctx, 1), reason)
			c.WantError(g.DecreaseTargetSize(c.Ctx, -1), reason)
			c.WantError(c.deleteNodes(g, nodes[0]), reason)
			c.Equal("writes", len(c.patches)+len(c.kube.Actions()), 0)

			c.refresh()
			c.Equal("groups", len(c.groupNames()), test.groups)
			c.Equal("the old group is listed", slices.Contains(c.provider.NodeGroups(), cloudprovider.NodeGroup(g)), false)
		})
	}
}
