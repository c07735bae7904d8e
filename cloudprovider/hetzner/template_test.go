package hetzner

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/hetzner/fakehcloud"
)

func TestTemplate(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.NodeGroupSpecs = []string{"0:1:CAX11:FSN1:Pool"}
		w.configure(`"labels": {"a": "b", "csi.hetzner.cloud/location": "own"},
			"taints": [{"key": "k", "value": "v", "effect": "NoExecute"}]`)
		w.start()
		template, err := w.g.TemplateNodeInfo(w.Ctx)
		w.Must(err)
		want(w, "the labels", template.Node.Labels, map[string]string{
			"kubernetes.io/os": "linux", "kubernetes.io/arch": "arm64", "topology.kubernetes.io/region": "fsn1",
			"node.kubernetes.io/instance-type": "cax11", "beta.kubernetes.io/instance-type": "cax11", "hcloud/node-group": "Pool",
			"instance.hetzner.cloud/provided-by": "cloud", "csi.hetzner.cloud/location": "own", "a": "b",
		})
		want(w, "the taints", template.Node.Spec.Taints, []corev1.Taint{{Key: "k", Value: "v", Effect: corev1.TaintEffectNoExecute}})
		want(w, "the resources", template.Node.Status.Allocatable, corev1.ResourceList{
			"cpu": resource.MustParse("2"), "memory": resource.MustParse("3584Mi"),
			"ephemeral-storage": resource.MustParse("40Gi"), "pods": resource.MustParse("110"),
		})
		want(w, "static pods", len(template.StaticPods), 1)
	})
}

func TestBadServerTypeAffectsOnlyItsGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.NodeGroupSpecs = []string{"0:9:cx11:fsn1:Pool", "0:9:cpx31:fsn1:deprecated", "0:9:cpx51:moon:misplaced"}
		w.Edit(func(s *fakehcloud.State) {
			end := time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
			s.ServerTypes[0].Locations[0].Deprecation = &schema.DeprecationInfo{UnavailableAfter: end}
		})
		node := w.join(w.add("a", ourUID))
		w.start()
		_, err := w.g.TemplateNodeInfo(w.Ctx)
		want(w, "no template", errors.Is(err, cloudprovider.ErrNoTemplate), true)
		w.wantFailure(w.g.IncreaseSize(w.Ctx, 1), cloudprovider.OtherFailure, "invalid_server_type")
		w.Must(w.remove(node))
		w.Must(w.p.NodeGroups()[1].IncreaseSize(w.Ctx, 1))
		w.wantText(w.Logs(), "cpx31 cannot be ordered in fsn1 after 2030-01-02")
		w.wantText(w.Logs(), "cpx51 is not offered in")
	})
}

func TestServerTypesOutlastAnOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		types := call(http.MethodGet, "/server_types")
		w.intercept(1, types, loseRequest)
		w.start()
		_, err := w.g.TemplateNodeInfo(w.Ctx)
		want(w, "a passing error", err != nil && !errors.Is(err, cloudprovider.ErrNoTemplate), true)
		w.run(time.Minute)
		w.intercept(always, types, loseRequest)
		w.run(time.Hour)
		_, err = w.g.TemplateNodeInfo(w.Ctx)
		w.Must(err)
	})
}

func TestPrices(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.NodeGroupSpecs = []string{"0:1:cpx51:sin:Pool", "0:1:cpx51:fsn1:cheap"}
		w.start()
		pricer, from := w.p.(cloudprovider.Pricer), time.Now()
		to := from.Add(2 * time.Hour)
		for price, labels := range map[float64]map[string]string{
			1:    {groupLabel: "Pool", corev1.LabelInstanceTypeStable: "k3s"},
			0.05: {corev1.LabelInstanceTypeStable: "cpx31", corev1.LabelTopologyRegion: "fsn1"},
			0:    {corev1.LabelInstanceTypeStable: "cpx31", corev1.LabelTopologyRegion: "moon"},
		} {
			node := &corev1.Node{}
			node.Labels = labels
			got, err := pricer.NodePrice(w.Ctx, node, from, to)
			if got != price || (err != nil) != (price == 0) {
				t.Errorf("%v: got %v, %v; want %v", labels, got, err, price)
			}
		}
		requests := corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("8")}}
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: requests}}}}
		got, err := pricer.PodPrice(w.Ctx, pod, from, to)
		w.Must(err)
		want(w, "the price of half a server", got, 0.1)
	})
}
