package simulator

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// describe lists all that a snapshot holds, its indexes included.
func describe(s *Snapshot) []string {
	var lines []string
	add := func(parts ...any) { lines = append(lines, fmt.Sprintln(parts...)) }
	for i, node := range s.nodes {
		add("listed", i, node.name, s.infos[i] == node.info, node.Object().Labels, node.info.Allocatable.MilliCPU)
	}
	for name, node := range s.byName {
		add("node", name, node.info.Requested.MilliCPU, len(node.info.Pods), node.info.UsedPorts.Len(),
			node.Object() == nil || node.room.milliCPU == max(node.info.Allocatable.MilliCPU-node.info.Requested.MilliCPU, 0), node.attachable,
			len(node.slices), node.spareDevices(),
			node.Devices().Driver(fixture.NVIDIA).Content, len(s.Held(node)))
		for i, pod := range node.pods {
			add("pod", name, i, pod.Name)
		}
	}
	for id, entry := range s.antiAffinityIndex.byID {
		add("repellent", id, entry.domains)
	}
	for required, entries := range s.antiAffinityIndex.byLabels.byLabels {
		add("repellents", required, len(entries))
	}
	for key, claim := range s.dra.claims {
		add("claim", key, claim.Status.String())
	}
	for id := range s.dra.allocated.AllocatedDevices {
		add("allocated", id, s.dra.holders[id])
	}
	add(s.volumeClaims, len(s.unplaced), len(s.dra.pools), len(s.dra.allocated.AllocatedSharedDeviceIDs),
		len(s.dra.allocated.AggregatedCapacity))
	return slices.Sorted(slices.Values(lines))
}

func TestLongLivedSnapshotEqualsAFreshOne(t *testing.T) {
	forSeeds(t, 20, func(c *cluster) {
		s := c.snapshot()
		for range 6 {
			c.change(25)
			s.Sync()
			c.whatIf(s)
		}
		s.Sync()
		if diff := cmp.Diff(describe(c.snapshot()), describe(s)); diff != "" {
			c.t.Errorf("the snapshots differ (-fresh +long-lived):\n%s", diff)
		}
	})
}

func TestFirstFitAnswersAsAskingEveryNodeDoes(t *testing.T) {
	forSeeds(t, 20, func(c *cluster) {
		c.change(120)
		s := c.snapshot()
		pods := slices.SortedFunc(s.Unplaced(), ComparePods)
		want, got := map[string]string{}, map[string]string{}
		for _, pod := range pods {
			if i := slices.IndexFunc(s.Nodes(), func(node *Node) bool { return s.Place(c.ctx, pod, node) == nil }); i >= 0 {
				want[pod.Name] = s.Nodes()[i].Name()
			}
		}
		s.Rollback(0)
		search := s.NewFirstFit(s.Nodes())
		for range 2 { // the second time, after a rollback has freed the nodes
			s.Rollback(0)
			clear(got)
			for _, pod := range pods {
				if node := search.Place(c.ctx, pod, s.ClassOf(pod)); node != nil {
					got[pod.Name] = node.Name()
				}
			}
			if !maps.Equal(want, got) {
				c.t.Fatalf("placements (-every node +first fit):\n%s", cmp.Diff(want, got))
			}
		}
	})
}

func TestFirstFitAnswersAsAskingEveryNodeDoesOnLongLists(t *testing.T) {
	forSeeds(t, 8, func(c *cluster) {
		c.change(60)
		s := c.snapshot()
		models, open := slices.SortedFunc(s.Unplaced(), ComparePods), slices.Clone(s.Nodes())
		search := s.NewFirstFit(open)
		for range 2*blockSize + 5 {
			open = append(open, s.AddNode(c.ctx, &NodeTemplate{Node: c.node("template")}))
			search.Add(open[len(open)-1])
		}
		mark, openAtMark := s.Mark(), slices.Clone(open)
		for i := range 900 {
			switch node := pick(c, open...); c.IntN(60) {
			case 0:
				mark = s.Mark()
				openAtMark = slices.Clone(open)
			case 1:
				s.Rollback(mark)
				open = slices.Clone(openAtMark)
			case 2:
				open = slices.DeleteFunc(open, func(other *Node) bool { return other == node })
				search.Exclude(node)
				for _, pod := range slices.Clone(node.Pods()) {
					s.Unschedule(node, pod)
				}
			}
			pod := c.resized(pick(c, models...), fmt.Sprint(i))
			if room := slices.ContainsFunc(open, func(n *Node) bool { return n.room.holds(pod.size()) }); room != search.HasRoom(pod) {
				c.t.Fatalf("whether some node has room for pod %s: %v, want %v", pod.Name, !room, room)
			}
			c.checkFirstFit(s, search, open, pod)
		}
	})
}

func (c *cluster) checkFirstFit(s *Snapshot, search *FirstFit, open []*Node, pod *Pod) (placed bool) {
	before := s.Mark()
	var want *Node
	if i := slices.IndexFunc(open, func(node *Node) bool { return s.Place(c.ctx, pod, node) == nil }); i >= 0 {
		want = open[i]
	}
	s.Rollback(before)
	if got := search.Place(c.ctx, pod, s.ClassOf(pod)); got != want {
		c.t.Fatalf("pod %s went to %v, want %v", pod.Name, got, want)
	}
	return want != nil
}

// A drain takes pods away, which can lift a refusal on another node.
func TestFirstFitAnswersAsAskingEveryNodeDoesWhileNodesAreEmptied(t *testing.T) {
	forSeeds(t, 60, func(c *cluster) {
		c.change(160)
		s := c.snapshot()
		open, search := slices.Clone(s.Nodes()), s.NewFirstFit(s.Nodes())
		check := func(pod *Pod) bool { return c.checkFirstFit(s, search, open, pod) }
		waiting := slices.SortedFunc(s.Unplaced(), ComparePods)
		for len(open) > 1 {
			waiting = slices.DeleteFunc(waiting, check)
			node := pick(c, open...)
			open = slices.DeleteFunc(open, func(other *Node) bool { return other == node })
			search.Exclude(node)
			for _, pod := range slices.Clone(node.Pods()) {
				waiting = append(waiting, s.Unschedule(node, pod))
			}
		}
	})
}
