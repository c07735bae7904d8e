//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// The rig plays the pods, but no KWOK controller runs, so the nodes are created Ready.
const kwokTemplates = `
apiVersion: v1
kind: Node
metadata:
  name: shape
  labels: {kwok-nodegroup: Small_4, kubernetes.io/hostname: shape, kubernetes.io/os: linux}
  annotations: {cluster-autoscaler.kwok.nodegroup/max-count: "10"}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 110}
  conditions: [{type: Ready, status: "True", lastTransitionTime: "2024-01-01T00:00:00Z"}]
---
apiVersion: v1
kind: Node
metadata:
  labels: {kwok-nodegroup: broken}
  annotations: {cluster-autoscaler.kwok.nodegroup/max-count: many}
`

// spreadOnKwok needs a node for each replica.
func spreadOnKwok(replicas int) rig.App {
	return rig.App{Name: "web", Replicas: replicas, Edit: func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Tolerations = []corev1.Toleration{{Key: "kwok-provider", Operator: corev1.TolerationOpExists}}
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: rig.Selector("web"), TopologyKey: corev1.LabelHostname}},
		}}
	}}
}

func nodeNames(c *rig.Cluster) sets.Set[string] {
	names := sets.New[string]()
	for _, node := range c.AllNodes() {
		names.Insert(node.Name)
	}
	return names
}

func TestKwokScalesFromZeroAndBack(t *testing.T) {
	c := start(t)
	c.UseKwok()
	for name, data := range map[string]map[string]string{
		"kwok-provider-config": {"config": `
apiVersion: v1alpha1
readNodesFrom: configmap
nodegroups: {fromNodeLabelKey: kwok-nodegroup}
nodes:
configmap: {name: kwok-provider-templates}
kwok: {}`},
		"kwok-provider-templates": {"templates": kwokTemplates},
	} {
		configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}
		if _, err := c.Kube.CoreV1().ConfigMaps(rig.KwokNamespace(t)).Create(t.Context(), configMap, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	flags := rig.QuickScaleDown("--cloud-provider=kwok")

	c.Deploy(spreadOnKwok(3))
	first := c.Autoscale(flags...)
	c.Eventually(30*time.Second, "three nodes are created", func() bool { return len(c.AllNodes()) >= 3 })
	first.Kill()
	created := nodeNames(c)
	// A dry run creates no node, and unlike a leader deletes none as it stops.
	c.Scale("web", 4)
	proposeOnly(t, c, flags, "Would grow group Small_4 from 3 to 4")
	c.Scale("web", 3)
	c.Eventually(30*time.Second, "the waiting pod is gone", func() bool { return len(c.Pods("web")) == 3 })
	second := c.Autoscale(flags...)
	c.WaitRunning("web", 3)
	c.Holds(3*time.Second, "the first three nodes are the only ones", func() bool { return len(created) == 3 && created.Equal(nodeNames(c)) })
	if !strings.Contains(second.Output(), `nodeGroup="broken"`) {
		t.Error("the bad group is not reported")
	}

	c.Scale("web", 0)
	c.Eventually(30*time.Second, "the idle nodes are removed", func() bool { return len(c.AllNodes()) == 0 })
	c.Scale("web", 1)
	c.WaitRunning("web", 1)
	second.Stop(30 * time.Second)
	if left := nodeNames(c); len(left) > 0 {
		t.Errorf("a clean stop left the nodes %v", sets.List(left))
	}
}
