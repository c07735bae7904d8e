package gce

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/gce/fakegce"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// empty returns a group at zero with these AUTOSCALER_ENV_VARS.
func (w *world) empty(machineType, variables string) *fakegce.MIG {
	m := w.add("gpu", 0, 3, 0)
	m.Template.MachineType = machineType
	if variables != "" {
		m.SetKubeEnv("KUBELET_KEY: hunter2\nCOUNT: 3\nCOUNT: 4\nAUTOSCALER_ENV_VARS: " + variables)
	}
	return m
}

// template starts a provider first.
func (w *world) template() *cloudprovider.Template {
	w.Helper()
	w.start()
	template, err := w.group("gpu").TemplateNodeInfo(w.Ctx)
	w.Must(err)
	return template
}

// amounts has CPU in thousandths, memory and storage in MiB, and GPUs.
func amounts(list corev1.ResourceList) [4]int64 {
	return [4]int64{
		list.Cpu().MilliValue(), list.Memory().Value() / mib, list.StorageEphemeral().Value() / mib, list.Name(kit.NvidiaGPU, "").Value(),
	}
}

func TestCapacityComesFromTheMachineTypeAndTheDisks(t *testing.T) {
	for _, test := range []struct {
		machineType, variables string
		want                   [4]int64
	}{
		// 15360 - (240 + 16 + 64 + 26.88), and 102400 - (1601.02 + 4247.55 + 100).
		{"n1-standard-4", "", [4]int64{4000, 15013, 96451, 0}},
		{"n2-standard-2", "os_distribution=ubuntu_containerd", [4]int64{2000, 7957, 98967, 0}},
		{"t2a-standard-4", "", [4]int64{4000, 16020, 96387, 0}},
		{"n1-standard-4", "os=windows;os_distribution=windows_ltsc", [4]int64{4000, 15360, 102273, 0}},
		{"n2-custom-6-15360-ext", "BLOCK_EPH_STORAGE_BOOT_DISK=true", [4]int64{6000, 15013, 0, 0}},
		{"e2-custom-small-2048", "extended_resources=ephemeral-storage=1Gi,nvidia.com/gpu=2", [4]int64{2000, 1988, 1024, 2}},
		{"a3-highgpu-8g", "ephemeral_storage_local_ssd_count=16", [4]int64{208000, 1886648, 5950 * 1024, 8}},
		{"a3-highgpu-8g", "extended_resources=cpu=1;node_labels=" + resourceLabelPrefix + "cpu=2", [4]int64{2000, 1886648, 96451, 8}},
	} {
		run(t, func(w *world) {
			w.empty(test.machineType, test.variables)
			status := w.template().Node.Status
			want(w, fmt.Sprint(test), amounts(status.Capacity), test.want)
			want(w, "allocatable", amounts(status.Allocatable), test.want)
		})
	}
}

func TestGPUsAndArchitectureFallBackOnTheMachineType(t *testing.T) {
	run(t, func(w *world) {
		m := w.empty("a3-highgpu-8g", "node_labels=pool=a,kubernetes.io/arch=s390x")
		want(w, "labels", w.template().Node.Labels, map[string]string{
			"pool": "a", gpuLabel: "nvidia-h100-80gb", "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux",
			"node.kubernetes.io/instance-type": "a3-highgpu-8g", "topology.kubernetes.io/region": "us-central1",
			"topology.kubernetes.io/zone": "us-central1-a", "topology.gke.io/zone": "us-central1-a",
		})
		m.Template.GuestAccelerators = []*compute.AcceleratorConfig{{AcceleratorType: "nvidia-h100-80gb", AcceleratorCount: 8}}
		want(w, "GPUs that the template repeats", amounts(w.template().Node.Status.Capacity)[3], 8)
		m.Template.MachineType = "t2a-standard-4"
		m.Template.GuestAccelerators = []*compute.AcceleratorConfig{
			{AcceleratorType: "nvidia-l4", AcceleratorCount: 2}, {AcceleratorCount: 1},
		}
		node := w.template().Node
		want(w, "attached GPUs", amounts(node.Status.Capacity)[3], 2)
		want(w, "labels", node.Labels[corev1.LabelArchStable]+" "+node.Labels[gpuLabel], "arm64 nvidia-l4")
	})
}

func TestDisksCountAtTheirOwnSize(t *testing.T) {
	run(t, func(w *world) {
		m := w.empty("n1-standard-4", "")
		m.Template.Disks[0].InitializeParams = nil
		want(w, "an unknown size", amounts(w.template().Node.Status.Capacity)[2], 0)
		w.loop()
		want(w, "warnings", strings.Count(w.Logs(), "extended_resources"), 1)
		m.Template.Disks[0].DiskSizeGb = 100
		want(w, "the disk's size", amounts(w.template().Node.Status.Capacity)[2], 96451)

		m.Template.Disks = append(m.Template.Disks,
			&compute.AttachedDisk{Type: "SCRATCH", DiskSizeGb: 3000}, &compute.AttachedDisk{Type: "SCRATCH"})
		m.SetKubeEnv("AUTOSCALER_ENV_VARS: ephemeral_storage_local_ssd_count=2")
		want(w, "local SSDs", amounts(w.template().Node.Status.Capacity)[2], (3375-13)*1024)
	})
}

func TestAllocatableLosesTheReserveAndTheThresholds(t *testing.T) {
	const sized = "AUTOSCALER_ENV_VARS: extended_resources=memory=1000Mi,ephemeral-storage=1000Mi;"
	for text, wanted := range map[string][4]int64{
		sized + "kube_reserved=cpu=60m,memory=200Mi,pid=5;evictionHard=":                       {3940, 700, 900, 0},
		sized + "kube_reserved=cpu=9;evictionHard=memory.available=lots,nodefs.available=50%":  {0, 900, 500, 0},
		sized + "evictionHard=memory.available=300Mi":                                          {4000, 700, 1000, 0},
		sized + "\nKUBELET_TEST_ARGS: --v=2 --kube-reserved=cpu=1,ephemeral-storage=100Mi --x": {3000, 900, 800, 0},
	} {
		run(t, func(w *world) {
			w.empty("n1-standard-4", "").SetKubeEnv(text)
			want(w, text, amounts(w.template().Node.Status.Allocatable), wanted)
		})
	}
}

func TestABadTermCostsOnlyItself(t *testing.T) {
	run(t, func(w *world) {
		w.empty("n1-standard-4", `stray; node_labels='a=b, odd,c=' ;node_taints=k:NoSchedule,k=v:NoExecute,k=w:NoExecute,x=y:Soon;`+
			"arch=sparc;extended_resources=a/b=-1,a/c=2,a/d=1e-999999999,a/e=1e30;")
		node := w.template().Node
		want(w, "taints", node.Spec.Taints, []corev1.Taint{{Key: "k", Effect: "NoSchedule"}, {Key: "k", Value: "w", Effect: "NoExecute"}})
		want(w, "labels", len(node.Labels), 8)
		want(w, "resources", len(node.Status.Capacity), 5)
		want(w, "warnings", strings.Count(w.Logs(), "needs correcting"), 7)
		want(w, "the log has a secret", strings.Contains(w.Logs(), "hunter2"), false)
	})
}

func TestOlderKeysOfKubeEnvAreTheFallback(t *testing.T) {
	run(t, func(w *world) {
		w.empty("n1-standard-4", "node_labels=;os=linux\nNODE_LABELS: a=b\nNODE_TAINTS: c=d:NoSchedule")
		node := w.template().Node
		want(w, "label and taint", node.Labels["a"]+" "+node.Spec.Taints[0].ToString(), "b c=d:NoSchedule")
	})
}

func TestNoTemplateIsAGuess(t *testing.T) {
	for variables, cause := range map[string]string{
		"os=plan9": "neither linux nor windows", "ephemeral_storage_local_ssd_count=1": "has 0 local SSDs",
		"a: b": "not a YAML map of strings (line 4)", "*hunter2": "not a YAML map",
	} {
		run(t, func(w *world) {
			w.empty("n1-standard-4", variables)
			w.start()
			_, err := w.group("gpu").TemplateNodeInfo(w.Ctx)
			log := w.Logs()
			if !errors.Is(err, cloudprovider.ErrNoTemplate) || !strings.Contains(log, cause) || strings.Contains(log, "hunter2") {
				t.Errorf("%s gives %v and the log %s", variables, err, log)
			}
		})
	}
}

func TestTheMIGOverridesItsTemplate(t *testing.T) {
	run(t, func(w *world) {
		m := w.empty("n1-standard-4", "node_labels=from=template")
		const regional = "https://www.googleapis.com/compute/v1/projects/shared/regions/us-central1/instanceTemplates/main"
		w.Templates[regional] = &compute.InstanceProperties{MachineType: "a3-highgpu-8g"}
		m.Project = "another"
		w.options.NodeGroupSpecs = []string{"0:3:" + m.URL()}
		for _, size := range []*compute.FixedOrPercent{nil, {Calculated: 2}} {
			m.Versions = []*compute.InstanceGroupManagerVersion{
				{InstanceTemplate: m.InstanceTemplate, TargetSize: &compute.FixedOrPercent{Percent: 90, Calculated: 18}},
				{InstanceTemplate: regional, TargetSize: size},
			}
			want(w, "the main version's type", w.template().Node.Labels[corev1.LabelInstanceTypeStable], "a3-highgpu-8g")
		}
		want(w, "the machine type's project", w.calls("machineTypes.get")[0].Project, "another")

		m.AllInstancesConfig = &compute.InstanceGroupManagerAllInstancesConfig{
			Properties: &compute.InstancePropertiesPatch{Metadata: map[string]string{"kube-env": "NODE_LABELS: from=mig"}},
		}
		m.InstanceFlexibilityPolicy = &compute.InstanceGroupManagerInstanceFlexibilityPolicy{
			InstanceSelections: map[string]compute.InstanceGroupManagerInstanceFlexibilityPolicyInstanceSelection{
				"a": {Rank: 1, MachineTypes: []string{"a3-highgpu-8g"}},
				"b": {Rank: 1, MachineTypes: []string{"t2a-standard-4", "n1-standard-4"}},
				"c": {Rank: 2, MachineTypes: []string{"n2-standard-2"}},
			},
		}
		labels := w.template().Node.Labels
		want(w, "labels", labels["from"]+" "+labels[corev1.LabelInstanceTypeStable], "mig n1-standard-4")
	})
}

func TestANewInstanceTemplateShowsInTheNextLoop(t *testing.T) {
	run(t, func(w *world) {
		m := w.empty("n1-standard-4", "")
		w.start()
		m.InstanceTemplate = w.AddMIG("other", "a3-highgpu-8g", 0).InstanceTemplate
		w.loop()
		template, err := w.group("gpu").TemplateNodeInfo(w.Ctx)
		w.Must(err)
		want(w, "GPUs", amounts(template.Node.Status.Capacity)[3], 8)
	})
}

func TestOptionsComeFromKubeEnv(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 9, 1)
		nodes := w.settle(m)
		m.SetKubeEnv("AUTOSCALER_ENV_VARS: autoscaling_options=scaledowngpuutilizationthreshold=0.7,maxnodeprovisiontime=2h")
		w.start()
		options, err := w.group("gpu").(cloudprovider.ConfigurableGroup).Options(w.Ctx, config.Group{UnneededTime: time.Minute})
		w.Must(err)
		want(w, "options", options, config.Group{GPUUtilizationThreshold: 0.7, ProvisionTime: 2 * time.Hour, UnneededTime: time.Minute})

		for _, malformed := range []string{"scaledownunneededtime=2 days", "scaledownunneededtime", "scaledownunneededtime: 2h"} {
			m.SetKubeEnv("AUTOSCALER_ENV_VARS: autoscaling_options=" + malformed)
			w.start()
			w.WantError(w.group("gpu").DeleteNodes(w.Ctx, nodes), "no node is removed until")
		}
		for _, malformed := range []string{"resizerequests=yes", "resizerequests=true,resizerequestrunduration=5m"} {
			m.SetKubeEnv("AUTOSCALER_ENV_VARS: autoscaling_options=" + malformed)
			w.start()
			w.WantError(w.group("gpu").IncreaseSize(w.Ctx, 1), "no node is ordered until")
		}
	})
}

func TestAnUnreadableTemplateHoldsTheGroupOnlyIfThatMayPass(t *testing.T) {
	for status, held := range map[int]bool{http.StatusServiceUnavailable: true, http.StatusForbidden: false} {
		run(t, func(w *world) {
			w.add("gpu", 0, 9, 1)
			w.Intercept = func(call fakegce.Call) (fault fakegce.Fault) {
				if call.Method == "instanceTemplates.get" {
					fault.Status = status
				}
				return fault
			}
			w.start()
			want(w, "the order is refused", w.group("gpu").IncreaseSize(w.Ctx, 1) != nil, held)
		})
	}
}

func TestPricesRankSpotBelowStandardAndCountDRADevices(t *testing.T) {
	run(t, func(w *world) {
		m := w.empty("a3-highgpu-8g", "extended_resources=cpu=100,memory=100Gi")
		from := time.Now()
		price := func() float64 {
			node := w.template().Node
			price, err := w.provider.(cloudprovider.Pricer).NodePrice(w.Ctx, node, from, from.Add(2*time.Hour))
			w.Must(err)
			return price
		}
		want(w, "standard", price(), 2*(3.762+5.6))
		m.SetKubeEnv("AUTOSCALER_ENV_VARS: extended_resources=cpu=100,memory=100Gi;" +
			"node_labels=cloud.google.com/gke-spot=true," + draLabel + "=true")
		want(w, "Spot with DRA", price(), 2*(0.21*3.762+5.6))
		template := w.template()
		want(w, "GPUs as a resource", amounts(template.Node.Status.Allocatable)[3], 0)
		want(w, "devices", fmt.Sprint(template.Slices[0].Spec.Driver, len(template.Slices[0].Spec.Devices)), "gpu.nvidia.com8")

		requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), kit.NvidiaGPU: resource.MustParse("1")}
		pod := cloudprovider.KubeProxy()
		pod.Spec.Containers[0].Resources.Requests = requests
		got, err := w.provider.(cloudprovider.Pricer).PodPrice(w.Ctx, pod, from, from.Add(time.Hour))
		w.Must(err)
		want(w, "pod", got, 0.733174)
	})
}
