package coreweave

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func (c *cluster) template(g cloudprovider.NodeGroup) *cloudprovider.Template {
	c.Helper()
	template, err := g.TemplateNodeInfo(c.Ctx)
	c.Must(err)
	return template
}

func labelled(labels map[string]string) func(*corev1.Node) {
	return func(n *corev1.Node) { maps.Copy(n.Labels, labels) }
}

func ofType(name string) func(*corev1.Node) {
	return labelled(map[string]string{corev1.LabelInstanceTypeStable: name})
}

func offering(pairs ...string) func(*corev1.Node) {
	return func(n *corev1.Node) { maps.Copy(n.Status.Allocatable, resources(pairs...)) }
}

func TestEveryTypeCanScaleFromZero(t *testing.T) {
	for name, want := range map[string]corev1.ResourceList{
		"b300-8x": resources("cpu=192", "memory=4166118277Ki", "ephemeral-storage=30003181568Ki", "pods=110",
			"nvidia.com/gpu=8", "rdma/ib=8"),
		"rtxp6000-8x-v2": resources("cpu=128", "memory=520764784Ki", "ephemeral-storage=7499230528Ki", "pods=110",
			"nvidia.com/gpu=8"),
		"turin-gp-v2":          resources("cpu=192", "memory=781147176Ki", "ephemeral-storage=7499230528Ki", "pods=110"),
		"cd-gp-i64-erapids-v2": resources("cpu=64", "memory=260382392Ki", "ephemeral-storage=7499230528Ki", "pods=110"),
		"cd-hc-a384-genoa":     resources("cpu=384", "memory=1583673336Ki", "ephemeral-storage=30003181568Ki", "pods=300"),
		"cd-hc-a384ib-genoa":   resources("cpu=384", "memory=1583672504Ki", "ephemeral-storage=30003181568Ki", "pods=110", "rdma/ib=1"),
	} {
		simulate(t, name, func(c *cluster) {
			g, _ := c.startPool(0, object{"instanceType": name})
			c.Equal("capacity", c.template(g).Node.Status.Capacity, want)
			c.Equal("allocatable", c.template(g).Node.Status.Allocatable, want)
		})
	}
	simulate(t, "a type that the table lacks", func(c *cluster) {
		c.addPool("known", 0, nil)
		g, _ := c.startPool(0, object{"instanceType": "future-4x"})
		c.refresh()
		_, err := g.TemplateNodeInfo(c.Ctx)
		c.Equal("is ErrNoTemplate", errors.Is(err, cloudprovider.ErrNoTemplate), true)
		c.Equal("warnings", c.TimesLogged("no template", "future-4x"), 1)
		c.template(c.group("known"))

		arm := labelled(map[string]string{corev1.LabelArchStable: "arm64"})
		c.addNode("fixed", "failed-gpu", ofType("future-4x"), arm, offering("nvidia.com/gpu=3"))
		c.addNode("fixed", "whole", ofType("future-4x"), arm, offering("nvidia.com/gpu=4"))
		c.refresh()
		template := c.template(g)
		c.Equal("declared capacity", template.Node.Status.Capacity, resources())
		c.Equal("declared architecture", template.Node.Labels[corev1.LabelArchStable], "")
		c.Equal("declared type", template.Node.Labels[typeLabel], "future-4x")
		c.Equal("borrowed", template.Borrowed.Allocatable, resources("cpu=63", "memory=490Gi", "nvidia.com/gpu=4"))
		c.Equal("borrowed labels", template.Borrowed.Labels, map[string]string{"kubernetes.io/arch": "arm64"})
	})
}

func TestGPUsAreDescribed(t *testing.T) {
	simulate(t, "label and resource", func(c *cluster) {
		g, _ := c.startPool(0, object{"instanceType": gpuType})
		node := c.template(g).Node
		c.Equal("GPU label", c.provider.GPULabel(), "gpu.nvidia.com/class")
		c.Equal("GPU type", node.Labels[c.provider.GPULabel()], "L40")
		c.Equal("GPUs", node.Status.Allocatable["nvidia.com/gpu"], resources("n=8")["n"])
	})
}

func TestTemplateMatchesCoreWeavesSelectors(t *testing.T) {
	simulate(t, "labels and taints", func(c *cluster) {
		taints := []corev1.Taint{{Key: "dedicated", Value: "ml", Effect: corev1.TaintEffectNoSchedule}}
		g, _ := c.startPool(0, object{"instanceType": gpuType, "nodeTaints": taints, "nodeLabels": object{
			"gpu.nvidia.com/model": "mine", "notcoreweave.com/kept": "1", "coreweave.com": "kept",
			"coreweave.com/a": "dropped", poolNameLabel: "dropped", typeLabel: "dropped",
		}})
		template := c.template(g)
		c.Equal("labels", template.Node.Labels, map[string]string{
			"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
			"node.kubernetes.io/instance-type": gpuType, "node.coreweave.cloud/type": gpuType,
			"compute.coreweave.com/node-pool": "a", "compute.coreweave.com/node-pool-uid": "uid-a",
			"gpu.nvidia.com/class": "L40", "gpu.nvidia.com/model": "mine",
			"notcoreweave.com/kept": "1", "coreweave.com": "kept",
		})
		c.Equal("taints", template.Node.Spec.Taints, taints)
		c.Equal("passing taints", template.PassingTaints, []string{"node.coreweave.cloud/evict", "node.coreweave.cloud/reserved"})
		c.Equal("harmless taints", template.HarmlessTaints, []string{"is_cpu_compute", "is_gpu"})
	})
	simulate(t, "an ARM type whose class is not known", func(c *cluster) {
		g, _ := c.startPool(0, object{"instanceType": "gd-1xgh200"})
		labels := c.template(g).Node.Labels
		_, hasClass := labels[gpuClassLabel]
		c.Equal("architecture", labels[corev1.LabelArchStable], "arm64")
		c.Equal("has a class", hasClass, false)
	})
}

func TestGPULabelsHaveCoreWeavesValuesOrNone(t *testing.T) {
	for name, want := range map[string][]string{
		"gd-8xh100ib-i128": {"H100_NVLINK_80GB", "H100_NVLINK_80GB"},
		"gd-8xh200ib-i128": {"H200", "H200"},
		"gd-8xa100-i128":   {"A100_NVLINK_80GB", ""},
		"gd-8xl40s-i128":   {"", ""},
		"gd-1xgh200":       {"", ""},
	} {
		simulate(t, name, func(c *cluster) {
			g, _ := c.startPool(0, object{"instanceType": name})
			labels := c.template(g).Node.Labels
			c.Equal("class and model", []string{labels[gpuClassLabel], labels[gpuModelLabel]}, want)
		})
	}
}

func TestPoolsOfOneTypeDifferOnlyInLabelsThatBalancingIgnores(t *testing.T) {
	simulate(t, "two pools", func(c *cluster) {
		c.addPool("b", 0, nil)
		g, _ := c.startPool(0, nil)
		a, b := c.template(g).Node.Labels, c.template(c.group("b")).Node.Labels
		if balancer, ok := c.provider.(cloudprovider.Balancer); ok {
			for _, key := range balancer.BalancingIgnoredLabels() {
				delete(a, key)
				delete(b, key)
			}
		}
		c.Equal("labels that count", a, b)
		c.Equal("the type counts", a[typeLabel], cpuType)
	})
}

func TestBorrowing(t *testing.T) {
	simulate(t, "takes the type's facts and leaves the declaration alone", func(c *cluster) {
		g, _ := c.startPool(0, object{"instanceType": gpuType, "nodeLabels": object{"gpu.nvidia.com/class": "mine"}})
		declared := c.template(g).Node
		c.addNode("sibling", "donor", ofType(gpuType), tainted,
			offering("pods=100", "ephemeral-storage=1Ti", "nvidia.com/gpu=32", "nvidia.com/mig-1g.10gb=7"),
			labelled(map[string]string{
				"gpu.nvidia.com/class": "L40", "gpu.nvidia.com/vram": "48", "node.coreweave.cloud/cpu": "xeon",
				"node.coreweave.cloud/state": "production", "team": "theirs",
			}))
		c.refresh()
		c.Equal("declaration", c.template(g).Node, declared)
		c.Equal("borrowed", c.template(g).Borrowed, cloudprovider.Borrowed{
			Labels:      map[string]string{"gpu.nvidia.com/vram": "48", "node.coreweave.cloud/cpu": "xeon"},
			Capacity:    resources("cpu=64", "memory=500Gi"),
			Allocatable: resources("cpu=63", "memory=490Gi", "pods=100", "ephemeral-storage=1Ti"),
		})
	})
	for name, edit := range map[string]func(*corev1.Node){
		"not ready":    func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown },
		"cordoned":     func(n *corev1.Node) { n.Spec.Unschedulable = true },
		"no resources": func(n *corev1.Node) { n.Status.Allocatable = nil },
		"terminating":  terminating,
		"another type": ofType(gpuType),
		"relabelled":   labelled(map[string]string{typeLabel: gpuType}),
	} {
		simulate(t, "nothing from a node that is "+name, func(c *cluster) {
			c.addNode("a", "x", edit)
			g, _ := c.startPool(0, nil)
			c.Equal("borrowed", c.template(g).Borrowed, cloudprovider.Borrowed{})
		})
	}
	simulate(t, "from the oldest node, then by name", func(c *cluster) {
		for _, name := range []string{"m", "z", "k", "q"} {
			c.addNode("a", name, labelled(map[string]string{cpuLabel: name}))
		}
		time.Sleep(time.Minute)
		c.addNode("a", "b", labelled(map[string]string{cpuLabel: "b"}))
		g, _ := c.startPool(0, nil)
		c.Equal("donor", c.template(g).Borrowed.Labels[cpuLabel], "k")
	})
}

func TestParseInstanceTypesRejectsBadRows(t *testing.T) {
	for want, row := range map[string]string{
		"short: EOF":              "short 64",
		"wordy: expected integer": "wordy many 1 1 0 110 amd64 - - no published",
	} {
		if _, err := parseInstanceTypes(strings.ReplaceAll(row, " ", "\t")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
