package kwok

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

var forbid = refuse(apierrors.NewForbidden(nodesResource, "", errors.New("no role allows it")))

func (c *cluster) wantTarget(p cloudprovider.CloudProvider, want int) {
	c.Helper()
	c.Must(p.Refresh(c.Ctx))
	if got, err := p.NodeGroups()[0].TargetSize(c.Ctx); got != want {
		c.Errorf("the target is %d, error %v; want %d", got, err, want)
	}
}

func (c *cluster) wantNodes(want ...string) {
	c.Helper()
	if got := c.names(); !slices.Equal(got, want) {
		c.Errorf("the nodes are %q, want %q", got, want)
	}
}

func TestCopyOfALiveNodeHasItsOwnIdentityAndNoneOfItsState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, fromCluster, "")
		own := corev1.Taint{Key: "dedicated", Effect: corev1.TaintEffectNoExecute}
		capacity := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
		live := c.addReal("a", "live")
		live.Labels[corev1.LabelHostname] = "live"
		live.ResourceVersion = "7"
		live.Finalizers = []string{"hold"}
		live.OwnerReferences = []metav1.OwnerReference{{Name: "machine"}}
		live.DeletionTimestamp = new(metav1.Now())
		live.Spec.Unschedulable = true
		live.Spec.PodCIDR = "10.0.0.0/24"
		live.Spec.PodCIDRs = []string{"10.0.0.0/24"}
		live.Spec.Taints = []corev1.Taint{{Key: cloudprovider.DeletionTaint}, own, {Key: corev1.TaintNodeDiskPressure}}
		live.Status = corev1.NodeStatus{
			Capacity:   capacity,
			Addresses:  []corev1.NodeAddress{{Address: "10.0.0.1"}},
			NodeInfo:   corev1.NodeSystemInfo{Architecture: "arm64"},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: "True"}, {Type: corev1.NodeDiskPressure, Status: "True"}},
		}
		source := live.DeepCopy()
		g := c.start().NodeGroups()[0]
		declared := c.template(g).DeepCopy()
		c.template(g).Labels["pool"] = "edited"
		c.Must(g.IncreaseSize(c.Ctx, 2))

		for _, got := range c.all()[:2] {
			want := &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{
					Name: got.Name, UID: got.UID, Labels: map[string]string{"pool": "a", corev1.LabelHostname: got.Name},
					Annotations: map[string]string{
						"kwok.x-k8s.io/node": "fake", "cluster-autoscaler.kwok.nodegroup/name": "a",
						"metrics.k8s.io/resource-metrics-path": "/metrics/nodes/" + got.Name + "/metrics/resource",
					},
				},
				Spec: corev1.NodeSpec{
					ProviderID: "kwok:" + got.Name,
					Taints:     []corev1.Taint{own, {Key: "kwok-provider", Value: "true", Effect: "NoSchedule"}},
				},
				Status: corev1.NodeStatus{
					Capacity:    capacity,
					Allocatable: capacity,
					NodeInfo:    corev1.NodeSystemInfo{Architecture: "arm64", KubeletVersion: "fake"},
					Conditions: []corev1.NodeCondition{
						{Type: corev1.NodeReady, Status: "True", LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()},
					},
				},
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("the new node (-want +got):\n%s", diff)
			}
		}
		if diff := cmp.Diff(declared, c.template(g)) + cmp.Diff(source, live); diff != "" {
			t.Errorf("a shared node was edited:\n%s", diff)
		}
	})
}

func TestTemplateRunsKubeProxyAndNeedsACapacity(t *testing.T) {
	c := newCluster(t, fromConfigMap, documents(templateOf("a"), "{kind: Node, metadata: {labels: {pool: b}}}"))
	groups := c.start().NodeGroups()
	template, err := groups[0].TemplateNodeInfo(c.Ctx)
	c.Must(err)
	if diff := cmp.Diff([]*corev1.Pod{cloudprovider.KubeProxy()}, template.StaticPods); diff != "" {
		t.Errorf("static pods (-want +got):\n%s", diff)
	}
	if _, err := groups[1].TemplateNodeInfo(c.Ctx); !errors.Is(err, cloudprovider.ErrNoTemplate) {
		t.Errorf("without a capacity the error is %v", err)
	}
}

func TestRealNodesMakeBetterTemplatesThanLeftovers(t *testing.T) {
	c := newCluster(t, fromCluster, "")
	for _, node := range []*corev1.Node{c.addFake("a", "a-1"), c.addReal("a", "z"), c.addReal("a", "y"), c.addFake("b", "b-1")} {
		node.Status.Capacity = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
	}
	c.nodes["b-1"].Spec.Taints = []corev1.Taint{{Key: providerTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule}}
	groups := c.start().NodeGroups()
	if name := c.template(groups[0]).Name; name != "kwok-fake-y" {
		t.Errorf("the template is %s, want that of the first real node", name)
	}
	if taints := c.template(groups[1]).Spec.Taints; len(taints) != 1 {
		t.Errorf("a leftover's template has the taints %v", taints)
	}
}

func TestMembersAreTheNodesWithAKwokProviderID(t *testing.T) {
	c := newCluster(t, fromConfigMap, templateOf("a"))
	genuine := c.addReal("a", "real")
	genuine.Annotations[nameAnnotation] = "a"
	handMade := c.addFake("other", "hand-made")
	handMade.Annotations[nameAnnotation] = "a"
	handMade.Spec.ProviderID = "kwok://by-hand"
	c.addFake("a", "held").DeletionTimestamp = new(metav1.Now())
	p := c.start()
	c.requests = 0

	c.wantTarget(p, 1)
	g := p.NodeGroups()[0]
	instances, _ := g.Instances(c.Ctx)
	if want := []cloudprovider.Instance{
		{ID: "kwok://by-hand"}, {ID: "kwok:held", State: cloudprovider.InstanceDeleting},
	}; !slices.Equal(instances, want) {
		t.Errorf("the instances are %v, want %v", instances, want)
	}
	if got, _ := p.NodeGroupForNode(c.Ctx, genuine); got != nil {
		t.Error("a real node is a member")
	}
	if has, _ := p.HasInstance(c.Ctx, c.nodes["held"]); has {
		t.Error("a node that is being deleted has an instance")
	}
	if c.template(g); c.requests > 0 {
		t.Errorf("reading cost %d requests", c.requests)
	}
}

func TestOwnWritesCountWhileTheCacheLags(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, fromConfigMap, templateOf("a", "max-count: 3"))
		p := c.start()
		g := p.NodeGroups()[0]
		var orders sync.WaitGroup
		for range 8 {
			orders.Go(func() { _, _ = g.IncreaseSize(c.Ctx, 1), p.Refresh(c.Ctx) })
		}
		orders.Wait()
		c.wantTarget(p, 3)
		nodes := c.all()
		if len(nodes) != 3 {
			t.Fatalf("%d nodes were created, want the maximum of 3", len(nodes))
		}

		// The cache shows the first node's creation only after its deletion, and never shows the last node.
		c.Must(g.DeleteNodes(c.Ctx, []*corev1.Node{cloudprovider.Instance{ID: nodes[0].Spec.ProviderID}.Node()}))
		c.wantTarget(p, 2)
		c.Must(c.Store.Replace([]any{nodes[0], nodes[1]}, ""))
		c.wantTarget(p, 2)
		time.Sleep(cacheLag + time.Second)
		c.wantTarget(p, 1)
	})
}

func TestFailedCreations(t *testing.T) {
	resend := func(_ context.Context, apply func() error) error { _ = apply(); return apply() }
	taken := refuse(apierrors.NewAlreadyExists(nodesResource, "a"))
	for name, test := range map[string]struct {
		faults         []fault
		nodes          int
		fails, unknown bool
	}{
		"a name is taken":        {faults: []fault{taken}, nodes: 3},
		"the client resends":     {faults: []fault{resend}, nodes: 3},
		"the second is refused":  {faults: []fault{nil, forbid}, nodes: 1, fails: true},
		"the outcome is unknown": {faults: []fault{loseReply}, nodes: 3, fails: true, unknown: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, fromConfigMap, templateOf("a"))
			p := c.start()
			c.faults = test.faults
			err := p.NodeGroups()[0].IncreaseSize(c.Ctx, 3)
			if (err != nil) != test.fails || errors.Is(err, cloudprovider.ErrUnknownOutcome) != test.unknown || len(c.nodes) != test.nodes {
				t.Errorf("got %d nodes and error %v", len(c.nodes), err)
			}
			c.wantTarget(p, test.nodes)
		})
	}
}

func TestNodeNamesAreValidForAnyID(t *testing.T) {
	for id, prefix := range map[string]string{
		"m5.xlarge": "m5.xlarge", "Standard_D4s_v3": "standard-d4s-v3", "日本": "kwok", "_a/b.": "a-b",
		strings.Repeat("n", 80): strings.Repeat("n", 57),
	} {
		c := newCluster(t, fromConfigMap, templateOf("a", "name: "+id))
		p := c.start()
		c.wantGroups(p, id)
		c.Must(p.NodeGroups()[0].IncreaseSize(c.Ctx, 1))
		if name := c.names()[0]; !regexp.MustCompile("^" + regexp.QuoteMeta(prefix) + "-[a-z0-9]{5}$").MatchString(name) {
			t.Errorf("group %s made node %s", id, name)
		}
		c.wantTarget(c.start(), 1)
	}
}

func TestDeletionChecksAllAndTriesAll(t *testing.T) {
	c := newCluster(t, fromConfigMap, templateOf("a"))
	nodes := []*corev1.Node{c.addFake("a", "refused"), c.addFake("a", "gone"), c.addFake("a", "replaced"), c.addFake("a", "plain")}
	unmarked := c.addFake("a", "unmarked")
	unmarked.Annotations = nil
	p := c.start()
	g := p.NodeGroups()[0]
	if err := g.DeleteNodes(c.Ctx, []*corev1.Node{nodes[3], unmarked}); err == nil || len(c.nodes) != 5 {
		t.Fatalf("a batch with a node that may be real left %d nodes, error %v", len(c.nodes), err)
	}

	delete(c.nodes, "gone")
	c.addFake("a", "replaced")
	c.faults = []fault{forbid}
	if err := g.DeleteNodes(c.Ctx, nodes); !apierrors.IsForbidden(err) || strings.Count(err.Error(), "deleting") != 1 {
		t.Errorf("got error %v, want the refusal alone", err)
	}
	c.wantNodes("refused", "replaced", "unmarked")
	c.catchUp()
	c.wantTarget(c.start(), 3)
}

func TestCloseDeletesOnlyTheGroupsFakeNodes(t *testing.T) {
	c := newCluster(t, fromConfigMap, documents(templateOf("a", "min-count: 3"), templateOf("b")))
	c.addFake("a", "a-0")
	c.addFake("a", "a-1")
	c.addFake("other", "other")
	c.addFake("a", "unmarked").Annotations = map[string]string{nameAnnotation: "a"}
	c.addReal("a", "real").Annotations = map[string]string{nameAnnotation: "a", fakeAnnotation: "fake"}
	p := c.start()
	c.Must(p.NodeGroups()[1].IncreaseSize(c.Ctx, 1))
	c.faults = []fault{forbid}
	if err := p.(cloudprovider.Closer).Close(c.Ctx); !apierrors.IsForbidden(err) {
		t.Errorf("got error %v, want the refusal", err)
	}
	c.wantNodes("a-0", "other", "real", "unmarked")
}
