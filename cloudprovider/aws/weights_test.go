package aws

import (
	"net/url"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/aws/fakeaws"
)

// addWeighted adds the empty group "a", whose instances have this weight.
func (w *world) addWeighted(unit string, weight, most int) *fakeaws.Group {
	g := w.add("a", 0, most, 0)
	g.Weight = weight
	if unit == "" {
		mix(g, types.LaunchTemplateOverrides{InstanceType: new("m5.large"), WeightedCapacity: new("2")})
		return g
	}
	g.DesiredCapacityType = &unit
	mix(g, types.LaunchTemplateOverrides{InstanceRequirements: atLeast(2, 8192)})
	w.useImage("a", "x86_64")
	w.Matches = func(url.Values) []string { return []string{"m5.large"} }
	return g
}

func TestWeightedGroupsAreScaledInNodes(t *testing.T) {
	for unit, weight := range map[string]int{"": 2, "vcpu": 2, "memory-mib": 8192} {
		run(t, func(w *world) {
			g := w.addWeighted(unit, weight, 5*weight+1)
			w.start()
			want(w, "maximum", w.group("a").MaxSize(), 5)
			w.Must(w.group("a").IncreaseSize(w.Ctx, 3))
			w.Launch(g, "InService")
			w.refreshAfter(listInterval)
			want(w, "placeholders", len(w.placeholders("a")), 2)
			g.SoldOut = true
			w.Settle(g)
			w.Must(w.group("a").DeleteNodes(w.Ctx, w.placeholders("a")))
			w.refreshAfter(listInterval)
			w.Settle(g)
			w.Must(w.group("a").DeleteNodes(w.Ctx, nodesOf(g)))
			want(w, "sizes", g.History, []int{0, 3 * weight, weight, 0})
			want(w, "instances ended undrained", g.Ended, nil)
		})
	}
}

func TestAnInstanceLargerThanItsOrderIsOneNode(t *testing.T) {
	run(t, func(w *world) {
		g := w.addWeighted("", 12, 48)
		w.start()
		for _, target := range []int{1, 2} {
			w.Must(w.group("a").IncreaseSize(w.Ctx, 1))
			w.Settle(g)
			w.refreshAfter(listInterval)
			want(w, "target and instances", []int{w.target("a"), len(w.instances("a"))}, []int{target, target})
		}
		g.SetDesired(13)
		for _, node := range nodesOf(g) {
			w.Must(w.group("a").DeleteNodes(w.Ctx, []*corev1.Node{node}))
			w.Settle(g)
			w.refreshAfter(listInterval)
		}
		want(w, "sizes", g.History, []int{0, 2, 24, 13, 1, 12, 0})
		want(w, "instances left", len(g.Instances), 0)
	})
}

func TestRemovingAnOversizedInstanceLeavesTheCapacityOfTheRest(t *testing.T) {
	run(t, func(w *world) {
		g := w.addWeighted("", 12, 48)
		w.Launch(g, "InService")
		g.Weight = 2
		w.Launch(g, "InService")
		g.SetDesired(4)
		w.start()
		w.Must(w.group("a").DeleteNodes(w.Ctx, nodesOf(g)[:1]))
		w.Settle(g)
		want(w, "sizes", g.History, []int{0, 4, 14, 2})
		want(w, "instances ended undrained", g.Ended, nil)
	})
}

func TestZonesOfAWeightedGroupAreComparedInUnits(t *testing.T) {
	run(t, func(w *world) {
		g := w.addWeighted("", 12, 48)
		g.AvailabilityZones = []string{"us-east-1a", "us-east-1b"}
		w.Launch(g, "InService")
		g.Weight = 2
		for i := range 6 {
			w.Launch(g, "InService")
			g.Instances[i+1].AvailabilityZone = &g.AvailabilityZones[1]
		}
		g.SetDesired(24)
		w.start()
		w.WantError(w.checkRemoval("a", nodesOf(g)[0]), "AZRebalance")
		w.Must(w.checkRemoval("a", nodesOf(g)[1:]...))
	})
}
