package aws

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/aws/fakeaws"
)

// addZoned adds the group "a", with an instance in the zone of each letter. It spans the zones a, b and c.
func (w *world) addZoned(letters string) *fakeaws.Group {
	g := w.add("a", 0, 99, len(letters))
	g.AvailabilityZones = []string{"us-east-1a", "us-east-1b", "us-east-1c"}
	for i, letter := range letters {
		g.Instances[i].AvailabilityZone = new(fakeaws.Region + string(letter))
		w.Must(w.Store.Add(nodesOf(g)[i]))
	}
	return g
}

func (w *world) checkRemoval(name string, nodes ...*corev1.Node) error {
	return w.group(name).(cloudprovider.RemovalChecker).CheckRemoval(nodes)
}

func TestARemovalThatAWSWouldRebalanceIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		zones   string
		prepare func(*fakeaws.Group)
		allowed bool
	}{
		"even zones":                       {zones: "aabbcc", allowed: true},
		"the largest zone":                 {zones: "aabc", allowed: true},
		"a smaller zone":                   {zones: "abbc"},
		"rebalancing suspended":            {zones: "abbc", prepare: func(g *fakeaws.Group) { g.Suspend("AZRebalance") }, allowed: true},
		"launches suspended":               {zones: "abbc", prepare: func(g *fakeaws.Group) { g.Suspend("Launch") }, allowed: true},
		"protected instances":              {zones: "abbc", prepare: (*fakeaws.Group).Protect, allowed: true},
		"the only zone with capacity":      {zones: "aaaa", prepare: func(g *fakeaws.Group) { g.SoldOut = true }, allowed: true},
		"the smaller of two with capacity": {zones: "aabbb", prepare: func(g *fakeaws.Group) { g.SoldOut = true }},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				g := w.addZoned(c.zones)
				if c.prepare != nil {
					c.prepare(g)
				}
				w.start()
				first := nodesOf(g)[:1]
				for _, err := range []error{w.checkRemoval("a", first...), w.group("a").DeleteNodes(w.Ctx, first)} {
					if c.allowed {
						w.Must(err)
					} else {
						w.WantError(err, "AZRebalance")
					}
				}
				w.Settle(g)
				want(w, "instances ended undrained", g.Ended, nil)
				want(w, "removed", len(g.Instances) < len(c.zones), c.allowed)
			})
		})
	}
}

func TestZonesAreCheckedAgainAtTheDeletion(t *testing.T) {
	run(t, func(w *world) {
		g := w.addZoned("abc")
		w.start()
		first := nodesOf(g)[:1]
		w.Must(w.checkRemoval("a", first...))
		g.SetDesired(5)
		w.Settle(g)
		g.Instances[3].AvailabilityZone = &g.AvailabilityZones[2]
		w.WantError(w.group("a").DeleteNodes(w.Ctx, first), "AZRebalance")
	})
}

func TestInstancesThatNeverRegisteredGoTogetherFromEveryZone(t *testing.T) {
	run(t, func(w *world) {
		g := w.addZoned("abc")
		g.SetDesired(9)
		w.Settle(g)
		w.start()
		var unregistered []*corev1.Node
		for _, instance := range w.instances("a")[3:] {
			unregistered = append(unregistered, instance.Node())
		}
		oneZone := []*corev1.Node{unregistered[0], unregistered[3]}
		w.WantError(w.group("a").DeleteNodes(w.Ctx, oneZone), "AZRebalance")
		w.Must(w.group("a").DeleteNodes(w.Ctx, unregistered))
		w.Settle(g)
		want(w, "instances ended undrained", g.Ended, nil)
		want(w, "instances left", len(g.Instances), 3)
	})
}

// Drains end in any order, and some fail.
func TestAnIdleMultiZoneGroupShrinksToZeroWithoutRebalancing(t *testing.T) {
	for seed := range uint64(5) {
		run(t, func(w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			g := w.addZoned("aaaabbbccc")
			w.start()
			for round := 0; round < 30 && len(g.Instances) > 0; round++ {
				nodes := nodesOf(g)
				var chosen []*corev1.Node
				for _, i := range random.Perm(len(nodes)) {
					if w.checkRemoval("a", append(slices.Clone(chosen), nodes[i])...) == nil {
						chosen = append(chosen, nodes[i])
					}
				}
				for _, i := range random.Perm(len(chosen)) {
					if random.IntN(4) > 0 {
						w.Must(w.group("a").DeleteNodes(w.Ctx, chosen[i:i+1]))
						w.Settle(g)
					}
				}
				w.refreshAfter(10 * time.Second)
			}
			want(w, fmt.Sprint("instances ended undrained with seed ", seed), g.Ended, nil)
			want(w, "instances left", len(g.Instances), 0)
		})
	}
}

func TestAnOrderStaysWhileAWSMayBeFillingIt(t *testing.T) {
	for name, prepare := range map[string]func(*world, *fakeaws.Group){
		"not begun": func(*world, *fakeaws.Group) {},
		"a retry is due": func(w *world, g *fakeaws.Group) {
			g.Activities = []types.Activity{w.activity(launching, "Failed", 2*time.Minute)}
		},
		"capacity is back": func(w *world, g *fakeaws.Group) {
			g.Activities = []types.Activity{w.activity(launching, "Successful", 0), w.activity(launching, "Failed", time.Second)}
		},
		"a slow launch": func(w *world, g *fakeaws.Group) {
			g.Activities = []types.Activity{w.activity(launching, "WaitingForInstanceId", time.Hour), w.activity(launching, "Failed", 0)}
		},
		"activities are denied": func(w *world, _ *fakeaws.Group) {
			w.fail(listActivities, 99, fakeaws.Fault{Code: "AccessDenied", Status: http.StatusForbidden})
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				g := w.add("a", 0, 9, 1)
				g.SetDesired(2)
				prepare(w, g)
				w.start()
				w.WantError(w.group("a").DecreaseTargetSize(w.Ctx, -1), "the order stays")
				w.WantError(w.group("a").DeleteNodes(w.Ctx, w.placeholders("a")), "the order stays")
				w.Launch(g, "InService")
				g.ScaleIn()
				want(w, "instances ended undrained", g.Ended, nil)
			})
		})
	}
}

func TestAnOrderGoesAtOnceWhereAWSCanEndNoNode(t *testing.T) {
	for _, prepare := range []func(*fakeaws.Group){
		(*fakeaws.Group).Protect,
		func(g *fakeaws.Group) { g.Suspend("Launch") },
		func(g *fakeaws.Group) { g.Instances[0].LifecycleState = "Terminating" },
	} {
		run(t, func(w *world) {
			g := w.add("a", 0, 9, 1)
			g.SetDesired(2)
			prepare(g)
			w.start()
			w.Must(w.group("a").DecreaseTargetSize(w.Ctx, -1))
			want(w, "sizes", g.History, []int{1, 2, 1})
		})
	}
}

func TestALaunchThatShowsAfterAWithdrawalCostsNoNode(t *testing.T) {
	for _, fault := range []fakeaws.Fault{{}, {LoseReply: true}} {
		run(t, func(w *world) {
			g := w.add("a", 0, 9, 1)
			g.SetDesired(3)
			g.Activities = []types.Activity{w.activity(launching, "Failed", 0)}
			w.start()
			w.fail(setDesired, 1, fault)
			time.AfterFunc(2500*time.Millisecond, func() { w.server.Edit(func(s *fakeaws.State) { s.Launch(g, "Pending") }) })
			w.Must(w.group("a").DecreaseTargetSize(w.Ctx, -2))
			time.Sleep(10 * time.Second)
			synctest.Wait()
			w.server.Edit(func(*fakeaws.State) {
				g.ScaleIn()
				want(w, "instances ended undrained", g.Ended, nil)
				want(w, "sizes", g.History, []int{1, 3, 1, 2})
			})
		})
	}
}

func TestAMalformedScaleDownOptionKeepsTheGroupsNodes(t *testing.T) {
	run(t, func(w *world) {
		w.add("malformed", 0, 9, 1).Tag(tagPrefix+"autoscaling-options/scaledownunneededtime", "2 days")
		w.add("unknown", 0, 9, 1).Tag(tagPrefix+"autoscaling-options/novelty", "1")
		w.start()
		w.WantError(w.checkRemoval("malformed", nodesOf(w.Groups["malformed"])...), "scaledownunneededtime")
		w.Must(w.checkRemoval("unknown", nodesOf(w.Groups["unknown"])...))
	})
}

func TestAnInstanceThatMayBeANodeWithoutAProviderIDIsNotUnregistered(t *testing.T) {
	for name, refused := range map[string]bool{"": true, "ip-10-0-1-7.ec2.internal": true, "on-premises-1": false} {
		run(t, func(w *world) {
			g := w.add("a", 0, 9, 1)
			node := nodesOf(g)[0]
			instance := cloudprovider.Instance{ID: node.Spec.ProviderID}
			node.Name = cmp.Or(name, node.Name+".ec2.internal")
			node.Spec.ProviderID = ""
			w.Must(w.Store.Add(node))
			w.start()
			if err := w.group("a").DeleteNodes(w.Ctx, []*corev1.Node{instance.Node()}); (err != nil) != refused {
				t.Errorf("beside node %s the deletion's error is %v", node.Name, err)
			}
		})
	}
}
