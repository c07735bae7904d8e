package clusterapi

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

type amounts = map[corev1.ResourceName]string

func (w *world) template(g address) *cloudprovider.Template {
	w.Helper()
	template, err := w.group(g).TemplateNodeInfo(w.Ctx)
	w.Must(err)
	return template
}

func (w *world) capacity(g address) amounts {
	w.Helper()
	status, all := w.template(g).Node.Status, amounts{}
	want(w, "allocatable", status.Allocatable, status.Capacity)
	for name, amount := range status.Capacity {
		all[name] = amount.String()
	}
	return all
}

func (w *world) editMachineSpec(g address, spec fields) {
	w.edit(g, fields{"spec": fields{"template": fields{"spec": spec}}})
}

// addInfrastructure gives the group an infrastructure template, referred to as in v1beta2.
func (w *world) addInfrastructure(g address, status fields) address {
	w.editMachineSpec(g, fields{"infrastructureRef": fields{"apiGroup": infraGroup, "kind": "Chassis", "name": g.name}})
	return w.create(chassis, g.name, fields{"status": status})
}

func TestAnnotationsWinOverTheInfrastructuresCapacity(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(deployments, "a", 0)
		w.describe(g, fields{"cpu": "0", "memory": ""})
		infra := w.addInfrastructure(g, fields{
			"capacity": fields{"cpu": 8, "memory": "32Gi", "pods": 58, "example.com/fpga": "2", "bad": "many", "worse": []int{1}},
		})
		w.start()
		want(w, "capacity", w.capacity(g), amounts{"cpu": "8", "memory": "32Gi", "pods": "58", "example.com/fpga": "2"})
		w.setStatus(infra, fields{"capacity": fields{"pods": nil, "example.com/fpga": nil}})
		w.refresh()
		want(w, "capacity after a change", w.capacity(g), amounts{"cpu": "8", "memory": "32Gi", "pods": "110"})
		w.describe(g, fields{"cpu": " 1500m\n", "ephemeral-disk": "100Gi", "maxPods": "30", "gpu-type": "nvidia.com/gpu", "gpu-count": "2"})
		w.refresh()
		want(w, "capacity with annotations", w.capacity(g), amounts{
			"cpu":               "1500m",
			"memory":            "32Gi",
			"pods":              "30",
			"ephemeral-storage": "100Gi",
			"nvidia.com/gpu":    "2",
		})
		want(w, "log", w.Logs(), "")
	})
}

func TestUnreadableInfrastructureLeavesTheAnnotationsUntilItPasses(t *testing.T) {
	for _, c := range []struct {
		call, cause string
		fault       interceptor
	}{
		{"list chassis", "Forbidden", refuse(http.StatusForbidden)},
		{"", "is the CRD installed", nil},
		{"discover /apis", "deadline", hang},
		{"list chassis", "not yet answered", preceded(func() { time.Sleep(30 * time.Second) })},
	} {
		run(t, func(w *world) {
			g, _ := w.add(deployments, "a", 0)
			w.addInfrastructure(g, fields{"capacity": fields{"pods": "58"}})
			served := maps.Clone(w.apis)
			if c.call != "list chassis" {
				delete(w.apis, infraGroup+"/v1beta1")
				w.next(c.call, nil)
			}
			w.always(c.call, c.fault)
			began := time.Now()
			w.start()
			w.refresh()
			want(w, "a short wait, once", time.Since(began) < 2*patience, true)
			want(w, "capacity", w.capacity(g), amounts{"cpu": "4", "memory": "16Gi", "pods": "110"})
			w.WantLogged(1, "infrastructure object cannot be read", "default/a", c.cause)
			w.always(c.call, nil)
			w.apis = served
			w.refreshAfter(retryPause)
			want(w, "pods afterwards", w.capacity(g)["pods"], "58")
		})
	}
}

func TestResourcesAreDiscoveredOnceAndALoopMakesNoCall(t *testing.T) {
	run(t, func(w *world) {
		var groups []address
		for _, name := range []string{"a", "b", "old"} {
			g, _ := w.add(deployments, name, 2)
			w.addInfrastructure(g, fields{"capacity": fields{"pods": "58"}})
			groups = append(groups, g)
		}
		w.editMachineSpec(groups[2], fields{"infrastructureRef": fields{"apiGroup": nil, "apiVersion": infraGroup + "/v1beta1"}})
		w.start()
		calls := slices.DeleteFunc(w.takeCalls(), func(call string) bool { return strings.Contains(call, "machine") })
		want(w, "other calls", calls, []string{"discover /api", "discover /apis", "list chassis", "watch chassis"})
		w.refreshAfter(2 * retryPause)
		for _, g := range groups {
			want(w, "pods", w.capacity(g)["pods"], "58")
			want(w, "sizes", w.sizes(g), []int{0, 2, 9})
			want(w, "place", w.placeOf(w.instances(g)[0].Node()), g.name+" true")
		}
		want(w, "calls of a loop", w.takeCalls(), nil)
	})
}

func TestLabelsComeFromEverySource(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(deployments, "a", 0)
		infra := w.addInfrastructure(g, fields{"capacity": fields{"cpu": "1"}})
		w.edit(g, fields{"spec": fields{"template": fields{"metadata": fields{"labels": fields{
			"node-role.kubernetes.io/worker": "", "a.node-restriction.kubernetes.io/x": "1", "node.cluster.x-k8s.io/pool": "machine",
			"team": "no", "anode.cluster.x-k8s.io/x": "no", "a.node-role.kubernetes.io/x": "no",
		}}}}})
		w.editMachineSpec(g, fields{"metadata": fields{"labels": fields{"node-restriction.kubernetes.io/y": "2"}}})
		w.describe(g, fields{"labels": "node.cluster.x-k8s.io/pool=annotation, c = d,\nbare,e=f;g=h,"})
		w.start()
		labels := map[string]string{
			"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "c": "d", "node.cluster.x-k8s.io/pool": "annotation",
			"node-role.kubernetes.io/worker": "", "a.node-restriction.kubernetes.io/x": "1", "node-restriction.kubernetes.io/y": "2",
		}
		want(w, "labels without nodeInfo", w.template(g).Node.Labels, labels)
		w.WantLogged(2, "An item is ignored", "labels")
		w.setStatus(infra, fields{"nodeInfo": fields{"architecture": "arm64"}})
		w.refresh()
		labels["kubernetes.io/arch"] = "arm64"
		want(w, "labels with an architecture", w.template(g).Node.Labels, labels)
		w.setStatus(infra, fields{"nodeInfo": fields{"operatingSystem": "windows"}})
		w.refresh()
		want(w, "system", w.template(g).Node.Labels["kubernetes.io/os"], "windows")
	})
}

func TestLabelsAreBorrowedFromTheFirstRegisteredNode(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(deployments, "a", 0)
		w.addMachine(g)
		for _, zone := range []string{"leaving", "first", "second"} {
			machine := w.addMachine(g)
			w.boot(machine).Labels = map[string]string{
				corev1.LabelTopologyZone: zone, corev1.LabelInstanceTypeStable: "large", "team": "ml",
			}
			if zone == "leaving" {
				w.beginDeletion(machine)
			}
		}
		w.start()
		for range 10 {
			w.refresh()
			want(w, "borrowed", w.template(g).Borrowed.Labels, map[string]string{
				corev1.LabelTopologyZone: "first", corev1.LabelInstanceTypeStable: "large",
			})
		}
	})
}

func TestTaintsAreTrimmedValidatedAndMerged(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(deployments, "a", 0)
		w.editMachineSpec(g, fields{"taints": []fields{
			{"key": "a", "value": "spec", "effect": "NoSchedule", "propagation": "Always"},
			{"key": "a", "value": "kept", "effect": "NoExecute"},
		}})
		w.describe(g, fields{"taints": "a=b:NoSchedule, bare:PreferNoSchedule ,none=x,typo=x:Noschedule,b a d:NoSchedule"})
		w.start()
		want(w, "taints", w.template(g).Node.Spec.Taints, []corev1.Taint{
			{Key: "a", Value: "kept", Effect: "NoExecute"},
			{Key: "a", Value: "b", Effect: "NoSchedule"},
			{Key: "bare", Effect: "PreferNoSchedule"},
		})
		w.WantLogged(3, "An item is ignored", "default/a", "taints")
		want(w, "taints that are never learned", slices.Concat(w.template(g).PassingTaints, w.template(g).HarmlessTaints),
			[]string{"node.cluster.x-k8s.io/uninitialized", "node.cluster.x-k8s.io/outdated-revision"})
	})
}

func TestDevicesFormACompletePool(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(deployments, "a", 0)
		w.describe(g, fields{"gpu-count": "2", "dra-driver": "gpu.example.com"})
		w.start()
		attributes := map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{"type": {StringValue: new("gpu")}}
		want(w, "slices", len(w.template(g).Slices), 1)
		want(w, "slice", w.template(g).Slices[0].Spec, resourcev1.ResourceSliceSpec{
			Driver: "gpu.example.com", NodeName: new("a"), Pool: resourcev1.ResourcePool{Name: "a", ResourceSliceCount: 1},
			Devices: []resourcev1.Device{{Name: "gpu-0", Attributes: attributes}, {Name: "gpu-1", Attributes: attributes}},
		})
		want(w, "capacity", w.capacity(g), amounts{"cpu": "4", "memory": "16Gi", "pods": "110"})
	})
}

func TestSuspectGPUAnnotationsAreReported(t *testing.T) {
	for _, values := range []fields{
		{"gpu-count": "1"}, {"gpu-type": "nvidia.com/gpu"}, {"dra-driver": "gpu.nvidia.com"},
		{"gpu-count": "1", "gpu-type": "A100"}, {"gpu-count": "1", "dra-driver": "nvidia.com/gpu"},
	} {
		run(t, func(w *world) {
			g, _ := w.add(deployments, "a", 0)
			w.describe(g, values)
			w.start()
			w.WantLogged(1, "GPU annotations", w.group(g).ID())
		})
	}
}

func TestALikelySlipOfTheUnitIsReported(t *testing.T) {
	for memory, reports := range map[string]int{"16384": 1, "512m": 1, "512M": 0} {
		run(t, func(w *world) {
			g, _ := w.add(deployments, "a", 0)
			w.annotate(g, fields{capacityPrefix + "memory": memory})
			w.start()
			w.WantLogged(reports, "wrong unit", w.group(g).ID(), memory)
		})
	}
}

func TestCSIDrivers(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(deployments, "a", 0)
		w.describe(g, fields{"csi-driver": "ebs = 25, efs=0,negative=-1,bare,=3"})
		w.start()
		want(w, "drivers", w.template(g).CSIDrivers, []storagev1.CSINodeDriver{
			{Name: "ebs", Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(25))}}, {Name: "efs"},
		})
		w.WantLogged(3, "An item is ignored", "csi-driver")
	})
}

func TestAGroupOfUnknownCapacityKeepsItsLastNode(t *testing.T) {
	for cause, values := range map[string]fields{
		"give CPU and memory": {"memory": nil},
		"16GB":                {"memory": "16GB"},
		"-2":                  {"cpu": "-2"},
		"1.5":                 {"gpu-count": "1.5"},
		"more than 4096":      {"gpu-count": "2000000000", "dra-driver": "gpu.example.com"},
	} {
		run(t, func(w *world) {
			g, nodes := w.add(deployments, "a", 2)
			empty, _ := w.add(deployments, "empty", 0)
			w.describe(g, values)
			w.describe(empty, values)
			w.start()
			want(w, "groups", w.ids(), []string{"MachineDeployment/default/a"})
			_, err := w.group(g).TemplateNodeInfo(w.Ctx)
			want(w, "no template", errors.Is(err, cloudprovider.ErrNoTemplate), true)
			want(w, "sizes", w.sizes(g), []int{1, 2, 9})
			w.WantError(w.deleteNodes(g, nodes...), "minimum of 1")
			w.WantLogged(1, "keeps its last node", "default/a", cause)
			w.WantLogged(1, "left out", "default/empty", cause)
		})
	}
}
