package simulator

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"k8s.io/autoscaler/cluster-autoscaler/internal/devices"
	"k8s.io/autoscaler/cluster-autoscaler/internal/fixture"
)

// cluster is a fake API server that is changed at random.
type cluster struct {
	*rand.Rand
	t    *testing.T
	ctx  context.Context
	kube *fake.Clientset
}

func forSeeds(t *testing.T, seeds uint64, test func(c *cluster)) {
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				test(&cluster{Rand: rand.New(rand.NewPCG(seed, 1)), t: t, ctx: ctx, kube: fake.NewSimpleClientset(fixture.Class(fixture.NVIDIA))})
			})
		})
	}
}

func (c *cluster) snapshot() *Snapshot {
	factory := informers.NewSharedInformerFactory(c.kube, 0)
	s, err := New(c.ctx, Sources{Informers: factory, DRA: true, Occupies: func(p *corev1.Pod) string { return p.Spec.NodeName }})
	if err != nil {
		c.t.Fatal(err)
	}
	factory.Start(c.ctx.Done())
	synctest.Wait()
	s.Sync()
	return s
}

// set creates or replaces an object, or deletes it.
func (c *cluster) set(object runtime.Object, exists bool) {
	kinds, _, _ := scheme.Scheme.ObjectKinds(object)
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	tracker, id := c.kube.Tracker(), object.(metav1.Object)
	if !exists {
		_ = tracker.Delete(resource, id.GetNamespace(), id.GetName()) // it may not be there
	} else if tracker.Create(resource, object, id.GetNamespace()) != nil {
		_ = tracker.Update(resource, object, id.GetNamespace())
	}
	synctest.Wait()
}

func pick[T any](c *cluster, choices ...T) T { return choices[c.IntN(len(choices))] }

func (c *cluster) nodeName() string { return fmt.Sprint("node-", c.IntN(5)) }

func (c *cluster) changeNode(exists bool) {
	node := fixture.Node(c.nodeName(), pick(c, "cpu=4", "cpu=8")+" memory=8Gi", time.Time{})
	node.Labels["zone"] = pick(c, "a", "b")
	c.set(node, exists)
	for _, slice := range pick(c, nil, fixture.GPUs(node.Name, 2), fixture.SharedGPUs(node.Name, 1), fixture.DynamicMIG(node.Name, 1)) {
		c.set(slice, c.IntN(5) > 0)
	}
}

func (c *cluster) changePod(node string, exists bool) {
	port := func(p *corev1.Pod) { p.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}} }
	volume := fixture.Mounting(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}})
	key, app := pick(c, "zone", corev1.LabelHostname), pick(c, "app=a", "app=b")
	pod := fixture.Pod(fmt.Sprint("pod-", c.IntN(40)), pick(c, "cpu=1", "cpu=3"), fixture.On(node), fixture.Labelled(pick(c, "app=a", "app=b")),
		pick(c, fixture.On(node), fixture.On(node), port, volume, fixture.Selecting("zone=a"), fixture.Avoiding(key, app), fixture.Joining(key, app), fixture.Spreading(key, app)))
	if c.IntN(3) == 0 {
		claim := fixture.ClaimFor(pod, "gpu", fixture.Want(fixture.NVIDIA, 1, pick(c, "type=gpu", "type=mig")))
		if node != "" {
			claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
			claim.Status.Allocation = &resourcev1.AllocationResult{
				Devices: resourcev1.DeviceAllocationResult{Results: []devices.Allocation{{Driver: fixture.NVIDIA, Pool: node, Device: pick(c, "gpu-0", "gpu-1")}}},
				NodeSelector: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
					{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
				}}}},
			}
		}
		c.set(claim, exists)
	}
	c.set(pod, exists)
}

func (c *cluster) change(times int) {
	for range times {
		if exists := c.IntN(5) > 0; c.IntN(4) == 0 {
			c.changeNode(exists)
		} else {
			c.changePod(pick(c, "", c.nodeName()), exists)
		}
	}
}

func (c *cluster) whatIf(s *Snapshot) {
	template := &Template{
		Node: fixture.Node("template", "cpu=8 memory=8Gi", time.Time{}), Devices: devices.FromSlices(fixture.SharedGPUs("old", 2)),
		Residents: []Resident{{
			Pod:    fixture.Pod("agent", "cpu=1", fixture.Avoiding("zone", "app=b")),
			Claims: map[string]resourcev1.ResourceClaimSpec{"gpu": fixture.Want(fixture.NVIDIA, 1, "")},
		}},
	}
	marks, waiting := []Mark{s.Mark()}, slices.SortedFunc(s.Unplaced(), ComparePods)
	s.AddNode(c.ctx, template)
	for _, pod := range waiting {
		switch node := pick(c, s.Nodes()...); c.IntN(6) {
		case 0:
			marks = append(marks, s.Mark())
			s.AddNode(c.ctx, template)
		case 1:
			s.Supply(node, Supplement{Labels: fixture.Labels("zone=c"), Devices: devices.FromSlices(fixture.GPUs(node.Name(), 4))})
		case 2:
			if len(node.Pods()) > 0 {
				s.Place(c.ctx, s.Displace(node, pick(c, node.Pods()...)), pick(c, s.Nodes()...))
			}
		case 3:
			if last := len(marks) - 1; last > 0 {
				s.Rollback(marks[last])
				marks = marks[:last]
			}
		default:
			s.Place(c.ctx, pod, node)
		}
	}
}

// describe lists all that a snapshot holds, its indexes included.
func describe(s *Snapshot) []string {
	var lines []string
	add := func(parts ...any) { lines = append(lines, fmt.Sprintln(parts...)) }
	for i, node := range s.nodes {
		add("listed", i, node.name, s.infos[i] == node.info, node.Object().Labels, node.info.Allocatable.MilliCPU)
	}
	for name, node := range s.byName {
		add("node", name, node.info.Requested.MilliCPU, len(node.info.Pods), node.info.UsedPorts.Len(), node.repelling, len(node.slices),
			node.Devices().Driver(fixture.NVIDIA).Content, len(s.Held(node)))
		for i, pod := range node.pods {
			add("pod", name, i, pod.Name)
		}
	}
	for _, info := range s.repelling {
		add("repelling", info.Node().Name)
	}
	for key, claim := range s.dra.claims {
		add("claim", key, claim.Status.String())
	}
	for id := range s.dra.allocated.AllocatedDevices {
		add("allocated", id, s.dra.holders[id])
	}
	add(s.volumeClaims, len(s.unplaced), len(s.dra.pools), len(s.dra.allocated.AllocatedSharedDeviceIDs), len(s.dra.allocated.AggregatedCapacity))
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
