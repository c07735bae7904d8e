package aws

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/aws/fakeaws"
)

func TestCallsGrowWithPages(t *testing.T) {
	for _, named := range []bool{false, true} {
		run(t, func(w *world) {
			for i := range 500 {
				name := fmt.Sprint("group-", i)
				w.add(name, 0, 20, 10).LaunchTemplate.Version = new("1")
				if named {
					w.options.AutoDiscoverySpecs = nil
					w.options.NodeGroupSpecs = append(w.options.NodeGroupSpecs, "0:20:"+name)
				}
			}
			w.start()
			want(w, "calls at the start", w.takeCalls(), map[string]int{listGroups: 5, readTemplates: 3, "DescribeInstanceTypes": 1})
			w.refreshAfter(10 * time.Second)
			for name, g := range w.Groups {
				want(w, "instances", len(w.instances(name)), w.target(name))
				want(w, "cores", w.template(name).Status.Capacity.Cpu().Value(), 2)
				for _, node := range nodesOf(g) {
					if got := w.placeOf(node); got != name+" true" {
						w.Fatalf("node %s of %s: got %s", node.Name, name, got)
					}
				}
			}
			want(w, "calls of a quiet loop", w.takeCalls(), map[string]int{})
			for _, g := range w.Groups {
				g.SetDesired(11)
			}
			w.refreshAfter(listInterval)
			want(w, "calls with every group short", w.takeCalls(), map[string]int{listGroups: 5})
			w.refreshAfter(10 * time.Second)
			want(w, "calls of the next loop", w.takeCalls(), map[string]int{listGroups: 5, listActivities: launchChecks})
		})
	}
}

func TestLaunchConfigurationsAreReadInBatches(t *testing.T) {
	run(t, func(w *world) {
		for i := range 120 {
			name := fmt.Sprint(i)
			g := w.add(name, 0, 1, 0)
			g.LaunchTemplate = nil
			g.LaunchConfigurationName = &name
			w.Configurations[name] = "c5.xlarge"
		}
		w.start()
		want(w, "calls", w.takeCalls()["DescribeLaunchConfigurations"], 3)
		want(w, "type", w.template("99").Labels[corev1.LabelInstanceTypeStable], "c5.xlarge")
	})
}

func TestEveryShortGroupGetsItsTurn(t *testing.T) {
	run(t, func(w *world) {
		for i := range launchChecks + 1 {
			w.add(fmt.Sprint(i), 0, 1, 0).SetDesired(1)
		}
		w.start()
		for _, g := range w.Groups {
			g.SoldOut = true
			w.Settle(g)
		}
		w.refreshAfter(time.Second)
		w.refreshAfter(time.Second)
		for name := range w.Groups {
			want(w, "failures of "+name, len(w.failures(name)), 1)
		}
	})
}

// placeOf gives a node's group and whether it has an instance.
func (w *world) placeOf(node *corev1.Node) string {
	name := "none"
	g, err := w.provider.NodeGroupForNode(w.Ctx, node)
	if w.Must(err); g != nil {
		name = g.ID()
	}
	has, err := w.provider.HasInstance(w.Ctx, node)
	if errors.Is(err, cloudprovider.ErrNotImplemented) {
		return name + " unknown"
	}
	w.Must(err)
	return fmt.Sprint(name, " ", has)
}

func TestLifecycleStates(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 0)
		g.SetDesired(3)
		for _, state := range []types.LifecycleState{
			"Pending:Wait", "InService", "Terminating:Wait", "Detaching", "Standby", "EnteringStandby", "Warmed:Running",
		} {
			w.Launch(g, state)
		}
		w.start()
		nodes := nodesOf(g)
		want(w, "instances", w.instances("a"), []cloudprovider.Instance{
			{ID: nodes[0].Spec.ProviderID, State: cloudprovider.InstanceCreating},
			{ID: nodes[1].Spec.ProviderID, State: cloudprovider.InstanceRunning},
			{ID: nodes[2].Spec.ProviderID, State: cloudprovider.InstanceDeleting},
			{ID: "aws-placeholder://a/0", State: cloudprovider.InstanceCreating, Placeholder: true},
		})
		w.WantError(w.group("a").DeleteNodes(w.Ctx, nodes[4:5]), "does not belong")
		want(w, "in the warm pool", w.placeOf(nodes[6]), "none unknown")
		g.Instances[6].LifecycleState = "InService"
		g.Instances[1].LifecycleState = "Standby"
		w.refreshAfter(time.Second)
		want(w, "out of the warm pool", w.placeOf(nodes[6]), "a true")
		want(w, "on standby", w.placeOf(nodes[1]), "none unknown")
	})
}

func TestADetachedInstanceLivesOn(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 2)
		nodes := nodesOf(g)
		w.start()
		g.SetDesired(0)
		g.Instances[0].LifecycleState = "Detaching"
		g.Instances = g.Instances[:1]
		w.refreshAfter(listInterval)
		want(w, "while it is detached", w.placeOf(nodes[0]), "none unknown")
		want(w, "detached between two listings", w.placeOf(nodes[1]), "none unknown")
		g.Instances = nil
		w.refreshAfter(listInterval)
		want(w, "afterwards", w.placeOf(nodes[0]), "none unknown")
	})
}

func TestGroupsWhoseSizeIsUnknownAreLeftOut(t *testing.T) {
	run(t, func(w *world) {
		mix(w.add("weightless", 0, 9, 1), types.LaunchTemplateOverrides{InstanceType: new("m5.large"), WeightedCapacity: new("2")})
		mix(w.add("ones", 0, 9, 1), types.LaunchTemplateOverrides{InstanceType: new("m5.large"), WeightedCapacity: new("1")})
		w.add("novel", 0, 9, 1).DesiredCapacityType = new("gpu")
		w.add("sizeless", 0, 9, 1).DesiredCapacity = nil
		w.start()
		w.refreshAfter(listInterval)
		want(w, "groups", w.names(), []string{"ones"})
		for _, name := range []string{"weightless", "novel", "sizeless"} {
			want(w, "reports of "+name, w.TimesLogged("left out", `group="`+name), 1)
		}
		w.Groups["ones"].DesiredCapacityType = new("gpu")
		w.WantError(w.group("ones").IncreaseSize(w.Ctx, 1), "counted in gpu")
	})
}

func TestNodesMatchByInstanceID(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 2)
		nodes := []*corev1.Node{
			nodeWithID("aws:////" + *g.Instances[0].InstanceId),
			nodeWithID("aws:///use1-az4/" + *g.Instances[1].InstanceId),
		}
		for _, node := range nodes {
			w.Must(w.Store.Add(node))
		}
		w.start()
		for i, node := range nodes {
			want(w, "place", w.placeOf(node), "a true")
			want(w, "ID", w.instances("a")[i].ID, node.Spec.ProviderID)
		}
	})
}

func TestOnlyAnInstanceSeenLeavingIsGone(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 2)
		nodes := nodesOf(g)
		nodes[1].Annotations = map[string]string{enabledAnnotation: "false"}
		w.Must(w.Store.Add(nodes[0]))
		w.start()
		for _, id := range []string{
			"", "aws:///us-east-1a/i-other", "aws:///us-east-1a/0abc/fargate-ip-10-0-0-1.ec2.internal",
			"eks-hybrid:///us-east-1/c/" + nodes[0].Name,
		} {
			node := nodeWithID(id)
			node.Name = "elsewhere"
			want(w, id, w.placeOf(node), "none unknown")
		}
		want(w, "annotated", w.placeOf(nodes[1]), "a unknown")
		w.Must(w.group("a").DeleteNodes(w.Ctx, nodes[:1]))
		want(w, "terminating", w.placeOf(nodes[0]), "a false")
		w.Settle(g)
		w.refreshAfter(time.Second)
		w.refreshAfter(time.Hour)
		want(w, "gone", w.placeOf(nodes[0]), "none false")
		want(w, "errors logged", w.TimesLogged("ERROR"), 0)
	})
}

func TestBoundsOverlapAndSomeGroupsCannotGrow(t *testing.T) {
	run(t, func(w *world) {
		w.add("wide:1", 2, 5, 3)
		w.add("narrow", 0, 9, 3)
		w.add("deleting", 0, 9, 1).Status = new("Delete in progress")
		w.add("suspended", 0, 9, 2).SuspendedProcesses = []types.SuspendedProcess{{ProcessName: new("Launch")}}
		w.options.NodeGroupSpecs = []string{"0:9:wide:1", "1:4:narrow", "1:4:missing"}
		w.start()
		for name, sizes := range map[string][]int{
			"wide:1": {2, 5, 1}, "narrow": {1, 4, 0}, "deleting": {0, 1, 1}, "suspended": {0, 2, 1}, "missing": {0, 0, 1},
		} {
			g := w.group(name)
			want(w, "bounds and warnings of "+name, []int{g.MinSize(), g.MaxSize(), w.TimesLogged(`group="` + name)}, sizes)
		}
		w.WantError(w.group("suspended").IncreaseSize(w.Ctx, 1), "suspended")
		w.WantError(w.group("missing").IncreaseSize(w.Ctx, 1), "does not exist")
	})
}

func TestASilentEndpointStallsNothingElse(t *testing.T) {
	run(t, func(w *world) {
		w.add("a", 0, 9, 1)
		w.add("b", 0, 9, 1)
		w.start()
		w.fail(listGroups, 1, fakeaws.Fault{Hang: true})
		done := make(chan error)
		start := time.Now()
		go func() { done <- w.group("a").IncreaseSize(w.Ctx, 1) }()
		synctest.Wait()
		want(w, "target", w.target("a"), 1)
		w.Must(w.group("b").IncreaseSize(w.Ctx, 1))
		w.refreshAfter(0)
		want(w, "time for the others", time.Since(start), 0)
		want(w, "timed out", errors.Is(<-done, context.DeadlineExceeded), true)
		want(w, "time for the stalled call", time.Since(start), scalingDeadline)
	})
}

func TestAnUnreachableEKSCostsOneDeadline(t *testing.T) {
	run(t, func(w *world) {
		for i := range 30 {
			manage(w.add(fmt.Sprint(i), 0, 1, 0), "c", fmt.Sprint(i))
		}
		w.fail("DescribeNodegroup", 99, fakeaws.Fault{Hang: true})
		start := time.Now()
		w.start()
		want(w, "time", time.Since(start), lookupDeadline)
		want(w, "cores", w.template("9").Status.Capacity.Cpu().Value(), 2)
	})
}
