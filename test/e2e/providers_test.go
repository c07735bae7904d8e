//go:build e2e

package e2e

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// cloudNode is a Ready Linux node for 110 pods. Its resources are given as "cpu=2 memory=8Gi".
func cloudNode(name, providerID, resources string, more labels.Set) *corev1.Node {
	capacity, now := fixture.Resources(resources+" pods=110"), metav1.Now()
	standard := labels.Set{corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Merge(standard, more)},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
		Status: corev1.NodeStatus{Capacity: capacity, Allocatable: capacity, Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: now, LastHeartbeatTime: now},
		}},
	}
}

// followCloud keeps the cluster's Nodes equal to what settle returns, until the case ends. registered may be nil.
func followCloud(t *testing.T, c *rig.Cluster, settle func() []*corev1.Node, registered func(*corev1.Node)) {
	ctx, nodes, joined := context.WithoutCancel(t.Context()), c.Kube.CoreV1().Nodes(), sets.New[string]()
	round := func() bool {
		gone := joined.Clone()
		for _, node := range settle() {
			gone.Delete(node.Name)
			if joined.Has(node.Name) {
				continue
			}
			joined.Insert(node.Name)
			if node, err := nodes.Create(ctx, node, metav1.CreateOptions{}); err != nil {
				t.Errorf("registering a machine: %v", err)
			} else if registered != nil {
				registered(node)
			}
		}
		for name := range gone {
			if nodes.Delete(ctx, name, metav1.DeleteOptions{}) == nil {
				joined.Delete(name)
			}
		}
		return false
	}
	var running sync.WaitGroup
	running.Go(func() { rig.Poll(t.Context(), time.Hour, round) })
	t.Cleanup(running.Wait)
}

// publishLate plays a DRA driver that starts after its node.
func publishLate(c *rig.Cluster, node *corev1.Node) {
	time.AfterFunc(driverLag, func() { _ = c.PutSlice(rig.Slice(node, rig.Driver, 8)) }) // the case may have ended
}

// preferGroup has the priority expander choose the first group over the second.
func preferGroup(t *testing.T, c *rig.Cluster, first, second string) {
	t.Helper()
	configMaps, priorities := c.Kube.CoreV1().ConfigMaps(rig.SystemNamespace), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "cluster-autoscaler-priority-expander"},
		Data:       map[string]string{"priorities": "{20: [" + first + "], 10: [" + second + "]}"},
	}
	_, err := configMaps.Create(t.Context(), priorities, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = configMaps.Update(t.Context(), priorities, metav1.UpdateOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
}

// proposeOnly has a dry run make the proposal in several loops, stops it, and returns its log. It checks that nothing was
// written to the cluster, and leaves the cloud to the caller.
func proposeOnly(t *testing.T, c *rig.Cluster, flags []string, proposal string) string {
	t.Helper()
	before := len(c.Writes())
	dry := c.Autoscale(append(slices.Clone(flags), "--dry-run")...)
	awaitAnswer(t, dry, "status", proposal)
	loops := dry.Loops()
	c.Eventually(30*time.Second, "more loops pass", func() bool { return dry.Loops() >= loops+3 })
	dry.Stop(30 * time.Second)
	if writes := c.Writes()[before:]; len(writes) > 0 {
		t.Errorf("the dry run sent %q to the cluster", writes)
	}
	return dry.Output()
}
