//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// Only the real scheduler can show that steering outweighs the emptiest node, and yields to a pod's own preference.
func TestSteeringDrawsPodsToALongJobAndLetsReplicasSpread(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 5, Nodes: 3, PluginGPUs: 8})
	kept := rig.NodeName("gpu", 0)
	job := rig.App{Name: "train", CPU: "80", PluginGPUs: 1}.PodTemplate()
	job.Name = "train"
	job.Spec.NodeName = kept
	job.Spec.RestartPolicy = corev1.RestartPolicyNever
	pod := &corev1.Pod{ObjectMeta: job.ObjectMeta, Spec: job.Spec}
	if _, err := c.Kube.CoreV1().Pods(rig.Namespace).Create(t.Context(), pod, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	for i := 1; i < 3; i++ {
		name := fmt.Sprint("service-", i)
		c.Deploy(rig.App{Name: name, Replicas: 1, PluginGPUs: 5, Edit: func(p *corev1.PodTemplateSpec) {
			p.Spec.NodeName = rig.NodeName("gpu", i)
		}})
		c.WaitRunning(name, 1)
	}
	taintCounts := func() (counts []int) {
		for _, node := range c.Nodes("gpu") {
			counts = append(counts, len(node.Spec.Taints))
		}
		return counts
	}
	a := c.Autoscale(rig.QuickScaleDown()...)
	c.Eventually(time.Minute, "the nodes are steered", func() bool { return slices.Equal(taintCounts(), []int{1, 2, 2}) })

	c.Deploy(rig.App{Name: "new", Replicas: 1, PluginGPUs: 1})
	c.WaitRunning("new", 1)
	if got := c.Running("new")[0].Spec.NodeName; got != kept {
		t.Errorf("a new pod went to %s, want %s", got, kept)
	}

	c.Deploy(rig.App{Name: "spread", Replicas: 3, PluginGPUs: 1, Edit: func(p *corev1.PodTemplateSpec) {
		term := corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: rig.Selector("spread")}
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 1, PodAffinityTerm: term}},
		}}
	}})
	c.WaitRunning("spread", 3)
	nodes := sets.New[string]()
	for _, replica := range c.Running("spread") {
		nodes.Insert(replica.Spec.NodeName)
	}
	if len(nodes) != 3 {
		t.Errorf("three replicas that prefer to be apart run on %v", sets.List(nodes))
	}

	a.Stop(30 * time.Second)
	if got := taintCounts(); !slices.Equal(got, []int{0, 0, 0}) {
		t.Errorf("after SIGTERM the nodes have %v taints", got)
	}
}
