package verdacloud

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/fakeverda"
)

func (w *world) template(group int) *corev1.Node {
	w.Helper()
	template, err := w.p.groups[group].TemplateNodeInfo(w.Ctx)
	w.Must(err)
	return template.Node
}

func resources(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		list[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return list
}

func TestNodeGetsWhatTheTemplatePromises(t *testing.T) {
	for _, script := range []string{fakeverda.AssignmentScript, fakeverda.TemplateScript} {
		run(t, func(w *world) {
			w.specs = []string{"0:5:1h100.80s.30v:train"}
			w.config["startupScript"] = encode(script)
			w.own(object{"availableLocations": []string{"ice-01"}, "labels": []string{"work=train"},
				"taints": []object{{"key": "work", "value": "train", "effect": "NoSchedule"}, {"key": "bare", "effect": "NoExecute"}}})
			w.start()
			template, node := w.template(0), w.grow(1)[0]
			delete(node.Labels, corev1.LabelHostname)
			if script == fakeverda.AssignmentScript {
				node.Labels[corev1.LabelInstanceTypeStable] = fakeverda.H100 // only a cloud controller manager sets it
			}
			w.Equal("labels", node.Labels, template.Labels)
			w.Equal("our labels", []string{node.Labels["work"], node.Labels[acceleratorLabel], node.Labels[clusterLabel]},
				[]string{"train", fakeverda.H100, "prod"})
			taints := []corev1.Taint{{Key: "bare", Effect: "NoExecute"}, {Key: "work", Value: "train", Effect: "NoSchedule"}}
			w.Equal("the node's taints", node.Spec.Taints, taints)
			w.Equal("the template's taints", template.Spec.Taints, taints)
		})
	}
}

func TestSizesComeFromTheCatalogueAlone(t *testing.T) {
	run(t, func(w *world) {
		w.specs = []string{"0:5:" + fakeverda.H100x + ":a", "0:5:cpu.4v.16g:b", "0:5:" + fakeverda.GB300 + ":c", "0:5:2H900.60V:d"}
		outage := fakeverda.Fault{Endpoints: []string{"GET /instance-types"}, Status: 404}
		w.Inject(outage)
		w.start()
		if _, err := w.g.TemplateNodeInfo(w.Ctx); err == nil || errors.Is(err, cloudprovider.ErrNoTemplate) {
			w.Errorf("without a catalogue the error is %v", err)
		}
		w.ClearFaults()
		w.loopFor(time.Hour)
		w.wantCalls("GET /instance-types", 2)
		w.Inject(outage)
		w.loopFor(time.Hour)

		w.Equal("GPU type", w.template(0).Status.Allocatable,
			resources("cpu", "176", "memory", "1480Gi", "pods", "110", "ephemeral-storage", "45G", "nvidia.com/gpu", "8"))
		w.Equal("CPU type", w.template(1).Status.Allocatable,
			resources("cpu", "4", "memory", "16Gi", "pods", "110", "ephemeral-storage", "45G"))
		w.Equal("a CPU type's accelerator", w.template(1).Labels[acceleratorLabel], "")
		w.Equal("architecture", w.template(2).Labels[corev1.LabelArchStable], "arm64")
		if _, err := w.p.groups[3].TemplateNodeInfo(w.Ctx); !errors.Is(err, cloudprovider.ErrNoTemplate) {
			w.Errorf("for an unknown type the error is %v", err)
		}
		w.Equal("order of an unknown type", failureCode(w.p.NodeGroups()[3].IncreaseSize(w.Ctx, 1)), "Other.unknown_instance_type")
	})
}

func TestPrices(t *testing.T) {
	run(t, func(w *world) {
		w.specs = append(w.specs, "0:5:"+fakeverda.H100+":steady")
		w.own(object{"billingConfig": object{"contract": "SPOT"}})
		w.start()
		from, to := time.Now(), time.Now().Add(2*time.Hour)
		for node, want := range map[*corev1.Node]float64{w.template(0): 1.6, w.template(1): 4.2, w.grow(1)[0]: 1.6} {
			got, err := w.p.NodePrice(w.Ctx, node, from, to)
			w.Must(err)
			w.Equal("price of "+node.Name, got, want)
		}
		if _, err := w.p.NodePrice(w.Ctx, nodeWithID("aws://x"), from, to); err == nil {
			w.Error("another cloud's node has a price")
		}
		for want, requests := range map[float64]corev1.ResourceList{
			0: nil, 0.005: resources("cpu", "1", "memory", "1Gi"), 0.01: resources("cpu", "1", "memory", "8Gi"),
			3.2: resources("nvidia.com/gpu", "2"),
		} {
			container := corev1.Container{Resources: corev1.ResourceRequirements{Requests: requests}}
			pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}}
			got, err := w.p.PodPrice(w.Ctx, pod, from, to)
			w.Must(err)
			w.Equal("price of a pod", got, want)
		}
	})
}
