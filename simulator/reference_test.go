package simulator

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/dynamic-resource-allocation/resourceslice/tracker"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodevolumelimits"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/util/assumecache"

	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// reference is the unmodified scheduler framework, on a cluster that holds what the simulation does, untrimmed.
type reference struct {
	*cluster
	framework.Framework
	nodes *schedulercache.Snapshot
}

func (c *cluster) reference(s *Snapshot) reference {
	objects := slices.Clone(c.fixedObjects)
	var nodes []*corev1.Node
	var pods []*corev1.Pod
	published := maps.Clone(s.dra.slices)
	maps.DeleteFunc(published, func(_ string, slice *resourcev1.ResourceSlice) bool { return s.Node(nodeOf(slice)) != nil })
	for _, node := range s.Nodes() {
		nodes = append(nodes, node.Object())
		for _, pod := range node.Pods() {
			pods = append(pods, c.untrimmed(pod, node.Name()))
		}
		for _, slice := range node.slices {
			published[slice.Name] = slice
		}
		if node.csi != nil {
			objects = append(objects, node.csi)
		}
	}
	for _, slice := range published {
		objects = append(objects, slice)
	}
	for _, claim := range s.dra.claims {
		objects = append(objects, claim)
	}

	ctx, kube := quiet(c.ctx), fake.NewSimpleClientset(objects...)
	factory := informers.NewSharedInformerFactory(kube, 0)
	resources := factory.Resource().V1()
	sliceTracker, errTracker := tracker.StartTracker(ctx, tracker.Options{
		EnableDeviceTaintRules:   true,
		EnableConsumableCapacity: true,
		SliceInformer:            resources.ResourceSlices(),
		TaintInformer:            resources.DeviceTaintRules(),
	})
	claims := assumecache.NewAssumeCache(logr.Discard(), resources.ResourceClaims().Informer(), "ResourceClaim", "", nil)
	devices := dynamicresources.NewDRAManager(ctx, claims, sliceTracker, factory)
	_, errClasses := resources.DeviceClasses().Informer().AddEventHandler(devices.DeviceClassResolver().(cache.ResourceEventHandler))
	configuration, errProfile := latest.Default()
	r := reference{cluster: c, nodes: schedulercache.NewSnapshot(pods, nodes)}
	var err error
	r.Framework, err = frameworkruntime.NewFramework(ctx, plugins.NewInTreeRegistry(), &configuration.Profiles[0],
		frameworkruntime.WithClientSet(kube), frameworkruntime.WithInformerFactory(factory),
		frameworkruntime.WithSnapshotSharedLister(r.nodes),
		frameworkruntime.WithSharedDRAManager(devices),
		frameworkruntime.WithSharedCSIManager(nodevolumelimits.NewCSIManager(factory.Storage().V1().CSINodes().Lister())))
	if err := errors.Join(errTracker, errClasses, errProfile, err); err != nil {
		c.t.Fatal(err)
	}
	factory.Start(ctx.Done())
	synctest.Wait()
	return r
}

// untrimmed returns the pod as the API server would have it on this node.
func (c *cluster) untrimmed(pod *Pod, node string) *corev1.Pod {
	object := *pod.Pod
	if original := c.original[pod.UID]; original != nil {
		object.Spec = original.Spec
		if pod.Spec.NodeName != "" {
			object.Status = original.Status
		}
		object.Labels = original.Labels
	}
	object.Spec.NodeName = node
	return &object
}

func (r reference) verdict(pod *Pod, node *Node) *fwk.Status {
	ctx, state, object := quiet(r.ctx), framework.NewCycleState(), r.untrimmed(pod, "")
	eligible, status, _ := r.RunPreFilterPlugins(ctx, state, object)
	if !status.IsSuccess() {
		return status
	} else if !eligible.AllNodes() && !eligible.NodeNames.Has(node.Name()) {
		return notEligible
	}
	info, err := r.nodes.Get(node.Name())
	if err != nil {
		r.t.Fatal(err)
	}
	return r.RunFilterPlugins(ctx, state, object, info)
}

func TestShortcutsAnswerAsTheUnmodifiedSchedulerDoes(t *testing.T) {
	seen := map[string]int{}
	forSeeds(t, 40, func(c *cluster) {
		s := c.snapshot()
		for range 2 {
			c.change(90)
			s.Sync()
			pods := slices.SortedFunc(s.Unplaced(), ComparePods)
			pods = pods[:len(pods)/2]
			c.whatIf(s)
			if node := pick(c, s.Nodes()...); len(node.Pods()) > 0 {
				pods = append(pods, s.Unschedule(node, pick(c, node.Pods()...)))
			}
			for _, pod := range pods[:len(pods)/2] {
				if !s.usesDevices(pod) {
					pods = append(pods, c.resized(pod, "twin"))
				}
			}
			r, byClass, bySize := c.reference(s), map[Class]string{}, map[string]string{}
			for _, pod := range pods {
				fits := ""
				for _, node := range s.Nodes() {
					want := r.verdict(pod, node)
					c.compare(s, pod, node, want)
					fits += fmt.Sprint(want.IsSuccess(), " ")
					seen[want.Message()]++
					key := fmt.Sprint(s.ClassOf(pod).AnySize(), node.name,
						pod.requests.MilliCPU > node.room.milliCPU, pod.requests.Memory > node.room.memory)
					if earlier, ok := bySize[key]; ok && earlier != want.Message() && pod.attachable == 0 && want.IsRejected() {
						c.t.Errorf("pod %s on %s: %q, and for another size %q", pod.Name, node.name, want.Message(), earlier)
					}
					bySize[key] = want.Message()
				}
				class := s.ClassOf(pod)
				if earlier, ok := byClass[class]; ok && earlier != fits {
					c.t.Errorf("pod %s fits %s, and another of its class fits %s", pod.Name, fits, earlier)
				}
				byClass[class] = fits
			}
		}
	})
	for _, status := range []*fwk.Status{
		nil,
		tooSkewed,
		lacksSpreadLabel,
		affinityMismatch,
		antiAffinityMismatch,
		existingAntiAffinityMismatch,
	} {
		if seen[status.Message()] < 10 {
			t.Errorf("the generated clusters gave the verdict %q only %d times", status.Message(), seen[status.Message()])
		}
	}
}

// resized returns a pod with the same constraints, which no informer knows.
func (c *cluster) resized(pod *Pod, suffix string) *Pod {
	object := pod.DeepCopy()
	object.Name += "-" + suffix
	object.UID += types.UID("-" + suffix)
	object.Spec.ResourceClaims = nil
	maps.Copy(object.Spec.Containers[0].Resources.Requests,
		fixture.Resources(fmt.Sprintf("cpu=%dm memory=%dMi", c.IntN(9000), c.IntN(5000))))
	return NewPod(object)
}

// compare checks both ways to place a pod.
func (c *cluster) compare(s *Snapshot, pod *Pod, node *Node, want *fwk.Status) {
	before := s.Mark()
	refusal := s.Place(c.ctx, pod, node)
	s.Rollback(before)
	chosen := s.NewFirstFit([]*Node{node}).Place(c.ctx, pod, s.ClassOf(pod))
	s.Rollback(before)
	if refusal == nil != want.IsSuccess() || chosen != nil != want.IsSuccess() {
		c.t.Fatalf("on %s, Place says %v and the search %v, but the scheduler says %v, for %v", node.Name(), refusal,
			chosen != nil, want, pod.Pod)
	}
	// The scheduler checks declared features last, and counters come after them here.
	counted := want.IsRejected() && (want.Plugin() == names.PodTopologySpread || want.Plugin() == names.InterPodAffinity)
	if counted && len(pod.Spec.Containers[0].VolumeMounts) == 0 && refusal.String() != want.Message() {
		c.t.Errorf("pod %s on %s: the reason is %q, want %q", pod.Name, node.Name(), refusal, want.Message())
	}
}

func TestPodsThatDifferOnlyInUnreadLabelsShareAClass(t *testing.T) {
	forSeeds(t, 1, func(c *cluster) {
		s := c.snapshot()
		first := NewPod(fixture.Pod("first", "cpu=1", fixture.Labelled("index=1")))
		second := NewPod(fixture.Pod("second", "cpu=1", fixture.Labelled("index=2")))
		if s.ClassOf(first) != s.ClassOf(second) {
			c.t.Error("a label that nothing reads splits the class")
		}
		s.NoteAntiAffinity(fixture.Pod("third", "cpu=1", fixture.Avoiding("zone", "index=1")))
		if s.ClassOf(first) == s.ClassOf(second) {
			c.t.Error("a label that anti-affinity reads does not split the class")
		}
	})
}

// Counters and indexes are made on first use, at any point of a simulation, and must follow all that comes after.
func TestCountersFollowTheSimulation(t *testing.T) {
	forSeeds(t, 20, func(c *cluster) {
		for range 8 {
			c.changeNode(true)
		}
		for i := range 24 {
			pod := fixture.Pod(fmt.Sprint("pod-", i), "cpu=1m", fixture.Labelled(pick(c, "app=a", "app=b", "app=c")))
			pick(c, c.spread, c.spread, c.selectZones, c.avoid)(pod)
			c.original[pod.UID] = pod
			c.set(pod, true)
		}
		s := c.snapshot()
		pods := slices.SortedFunc(s.Unplaced(), ComparePods)
		for known := 4; known < len(pods); known += 4 {
			r := c.reference(s)
			for _, pod := range pods[:known] {
				for _, node := range s.Nodes() {
					c.compare(s, pod, node, r.verdict(pod, node))
				}
			}
			for id, l := range s.domainCounts.layouts {
				recounted := layout{domainOf: l.domainOf, nodes: map[string]int{}}
				for _, node := range s.Nodes() {
					recounted.count(node, 1)
				}
				if !maps.Equal(l.nodes, recounted.nodes) {
					c.t.Fatalf("layout %s has the domains %v, want %v", id, l.nodes, recounted.nodes)
				}
			}
			s.AddNode(c.ctx, &NodeTemplate{Node: c.node("template")})
			s.Supply(pick(c, s.Nodes()...), Supplement{Labels: fixture.Labels(pick(c, "zone=a", "zone=b", "zone=c"))})
			for range 2 {
				s.Place(c.ctx, pods[len(pods)-1], pick(c, s.Nodes()...))
				pods = pods[:len(pods)-1]
			}
		}
	})
}
