package azure

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/azure/fakeazure"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

func (w *world) template() *corev1.Node {
	w.Helper()
	template, err := w.group("a").TemplateNodeInfo(w.Ctx)
	w.Must(err)
	return template.Node
}

// wantShape compares the architecture, the resources but pods, and the GPU label.
func (w *world) wantShape(shape string) {
	w.Helper()
	node := w.template()
	got := []string{node.Labels[corev1.LabelArchStable]}
	for _, name := range slices.Sorted(maps.Keys(node.Status.Allocatable)) {
		if amount := node.Status.Allocatable[name]; name != corev1.ResourcePods && !amount.IsZero() {
			got = append(got, fmt.Sprintf("%s=%s", name, &amount))
		}
	}
	want(w, "the shape", strings.TrimSpace(strings.Join(append(got, node.Labels[w.provider.GPULabel()]), " ")), shape)
}

func TestSizesComeFromAzure(t *testing.T) {
	for _, test := range []struct{ size, capabilities, want string }{
		{"Standard_ND128isr_NDR_GB200_v6", "vCPUs=128 MemoryGB=864 GPUs=4 CpuArchitectureType=Arm64",
			"arm64 cpu=128 memory=864Gi nvidia.com/gpu=4 nvidia"},
		{"Standard_E16-4s_v5", "vCPUs=16 vCPUsAvailable=4 MemoryGB=128", "amd64 cpu=4 memory=128Gi"},
		{"Standard_DS1_v2", "vCPUs=1 MemoryGB=3.5", "amd64 cpu=1 memory=3584Mi"},
		{"Standard_ND96isr_MI300X_v5", "vCPUs=96 MemoryGB=1850 GPUs=8", "amd64 amd.com/gpu=8 cpu=96 memory=1850Gi"},
		{"Standard_NV8as_v4", "vCPUs=8 MemoryGB=28 GPUs=1", "amd64 amd.com/gpu=1 cpu=8 memory=28Gi"},
		{"Standard_NV8ads_V710_v5", "vCPUs=8 MemoryGB=32 GPUs=1", "amd64 amd.com/gpu=1 cpu=8 memory=32Gi"},
		{"Standard_NC4as_T4_v3", "vCPUs=4 MemoryGB=28 GPUs=1", "amd64 cpu=4 memory=28Gi nvidia.com/gpu=1 nvidia"},
		{"Standard_NP10s", "vCPUs=10 MemoryGB=168 GPUs=1", "amd64 cpu=10 memory=168Gi " + xilinxFPGA + "=1"},
	} {
		runNamed(t, test.size, func(w *world) {
			w.AddSize("Standard_Filler")
			w.AddSize(test.size, strings.Fields(test.capabilities)...)
			w.add("a", 0).SKU.Name = new(strings.ToLower(test.size))
			w.start()
			w.wantShape(test.want)
		})
	}
}

func TestAnIdentityThatMayNotListSizesScalesFromZero(t *testing.T) {
	for size, shape := range map[string]string{
		"Standard_ND96isr_H100_v5": "amd64 cpu=96 memory=1900Gi nvidia.com/gpu=8 nvidia",
		"Standard_NC6s_v3_Promo":   "amd64 cpu=6 memory=112Gi nvidia.com/gpu=1 nvidia",
		"Standard_E16-4s_v5":       "amd64 cpu=4 memory=128Gi",
		"Standard_D2ps_v5":         "arm64 cpu=2 memory=8Gi",
	} {
		runNamed(t, size, func(w *world) {
			w.fail(fakeazure.ListSKUs, -1, fakeazure.Fault{Status: http.StatusForbidden, Code: "AuthorizationFailed"})
			w.add("a", 0).SKU.Name = &size
			w.start()
			for range 15 {
				w.after(time.Minute)
			}
			w.wantShape(shape)
			w.WantLogged(1, "sizes cannot be listed")
			w.wantCalls(fakeazure.ListSKUs, 2)
		})
	}
}

func TestAnUnknownSize(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 0)
		set.SKU.Name = new("Standard_New")
		w.start()
		_, err := w.group("a").TemplateNodeInfo(w.Ctx)
		want(w, "no template", errors.Is(err, cloudprovider.ErrNoTemplate), true)

		set.Tag(tagPrefix+"resources_cpu", "3")
		set.Tag(tagPrefix+"resources_memory", "7Gi")
		w.after(time.Minute)
		w.wantShape("amd64 cpu=3 memory=7Gi")

		w.AddSize("Standard_New", "vCPUs=4", "MemoryGB=8", "GPUs=2")
		w.after(10 * time.Minute)
		w.wantShape("amd64 cpu=3 memory=7Gi nvidia.com/gpu=2 nvidia")
	})
}

func TestAMixIsModelledOnItsSmallestSize(t *testing.T) {
	run(t, func(w *world) {
		set := w.addFlexible("a", 0)
		set.SKU.Name = new("Mix")
		set.Properties.SKUProfile = &armcompute.SKUProfile{
			VMSizes: []*armcompute.SKUProfileVMSize{{Name: new("Standard_D8s_v5")}, {Name: new("Standard_D2s_v5")}},
		}
		w.start()
		w.wantShape("amd64 cpu=2 memory=8Gi")
	})
}

func TestLabelsTaintsAndResources(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 0)
		set.Location = new("West Europe")
		set.Zones = []*string{new("3"), new("2")}
		set.Properties.VirtualMachineProfile = &armcompute.VirtualMachineScaleSetVMProfile{
			OSProfile: &armcompute.VirtualMachineScaleSetOSProfile{WindowsConfiguration: &armcompute.WindowsConfiguration{}},
			HardwareProfile: &armcompute.VirtualMachineScaleSetHardwareProfile{
				VMSizeProperties: &armcompute.VMSizeProperties{VCPUsAvailable: new(int32(1))},
			},
			StorageProfile: &armcompute.VirtualMachineScaleSetStorageProfile{OSDisk: &armcompute.VirtualMachineScaleSetOSDisk{
				DiskSizeGB: new(int32(128)), DiffDiskSettings: &armcompute.DiffDiskSettings{Option: new(armcompute.DiffDiskOptionsLocal)},
			}},
		}
		for name, value := range map[string]string{
			"AKS-managed-poolName": "ml", "cost centre": "7", "owner": "a@example.com",
			strings.ToUpper(tagPrefix+"label_") + "example.com_My~2Key": "Value",
			tagPrefix + "label_agentpool":                               "own",
			tagPrefix + "taint_example.com_a~2b":                        ":NoSchedule",
			tagPrefix + "taint_bad":                                     "x:Never",
			tagPrefix + "resources_example.com_a~2b":                    "2",
			tagPrefix + "resources_memory":                              "lots",
		} {
			set.Tag(name, value)
		}
		w.start()
		w.after(time.Minute)
		w.wantShape("amd64 cpu=1 ephemeral-storage=137438953472 example.com/a_b=2 memory=8Gi")
		want(w, "the taints", w.template().Spec.Taints, []corev1.Taint{{Key: "example.com/a_b", Effect: corev1.TaintEffectNoSchedule}})
		want(w, "the labels", w.template().Labels, map[string]string{
			"scaled": "yes", "min": "0", "max": "9", "AKS-managed-poolName": "ml", "example.com/My_Key": "Value",
			"agentpool": "own", "kubernetes.azure.com/agentpool": "ml",
			"storageprofile": "ephemeral", "kubernetes.azure.com/storageprofile": "ephemeral",
			"kubernetes.io/os": "windows", "beta.kubernetes.io/os": "windows",
			"kubernetes.io/arch": "amd64", "beta.kubernetes.io/arch": "amd64",
			"node.kubernetes.io/instance-type": "Standard_D2s_v5", "beta.kubernetes.io/instance-type": "Standard_D2s_v5",
			"topology.kubernetes.io/region": "westeurope", "failure-domain.beta.kubernetes.io/region": "westeurope",
			"topology.kubernetes.io/zone": "westeurope-2", "failure-domain.beta.kubernetes.io/zone": "westeurope-2",
			"topology.disk.csi.azure.com/zone": "westeurope-2",
		})
		w.WantLogged(2, "A tag is skipped")
		w.WantLogged(1, "spans zones")

		set.Zones = nil
		w.Setenv("AZURE_ENABLE_LABEL_PREDICTIONS_ON_TEMPLATE", "false")
		w.start()
		labels := w.template().Labels
		diskZone, hasDiskZone := labels[diskZoneLabel]
		want(w, "the zones and a prediction",
			[]string{labels[corev1.LabelTopologyZone], diskZone, labels["storageprofile"]}, []string{"0", "", ""})
		want(w, "that the disk's zone is declared", hasDiskZone, true)
	})
}

func TestOptionsInTags(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 1)
		set.Tag(strings.ToUpper(tagPrefix)+"autoscaling-options_scaleDownUnneededTime", "1H")
		w.start()
		options, err := w.group("a").(cloudprovider.ConfigurableGroup).Options(w.Ctx, config.Group{UnreadyTime: time.Minute})
		w.Must(err)
		want(w, "the options", options, config.Group{UnneededTime: time.Hour, UnreadyTime: time.Minute})

		set.Tag(tagPrefix+"autoscaling-options_scaledownunreadytime", "1 day")
		w.WantError(w.remove(w.node(set, 0)), "scaledownunreadytime is corrected")
	})
}

func TestMixOfSizesHasThePriceOfTheDearestUntilThatIsStale(t *testing.T) {
	run(t, func(w *world) {
		w.Prices = []fakeazure.Price{{Size: "Standard_D8s_v5", Hourly: 16}, {Size: "Standard_D2s_v5", Hourly: 4}}
		w.addFlexible("a", 0).Properties.SKUProfile = &armcompute.SKUProfile{
			VMSizes: []*armcompute.SKUProfileVMSize{{Name: new("Standard_D8s_v5")}, {Name: new("Standard_D2s_v5")}},
		}
		w.start()
		pricer, node, from := w.provider.(cloudprovider.Pricer), w.template(), time.Now()
		price, err := pricer.NodePrice(w.Ctx, node, from, from.Add(time.Hour))
		w.Must(err)
		want(w, "the price", price, 16)

		w.Prices = nil
		time.Sleep(oldestPrice + time.Minute)
		_, err = pricer.NodePrice(w.Ctx, node, from, from.Add(time.Hour))
		w.WantError(err, "has not been read for a day")
	})
}

func TestPrices(t *testing.T) {
	run(t, func(w *world) {
		const size, series = "Standard_D2s_v5", "Virtual Machines Dsv5 Series"
		w.Prices = []fakeazure.Price{
			{Size: size, Product: series + " Windows", SKU: "D2s v5", Hourly: 8},
			{Size: size, Product: "Dsv5 Series Cloud Services", SKU: "D2s v5", Hourly: 9},
			{Size: size, Product: series, SKU: "D2s v5 Low Priority", Hourly: 2},
			{Size: size, Product: series, SKU: "D2s v5 Spot", Hourly: 1},
			{Size: size, Product: series, SKU: "D2s v5", Hourly: 4},
		}
		w.add("a", 0).Properties.VirtualMachineProfile.Priority = new(armcompute.VirtualMachinePriorityTypesSpot)
		w.add("b", 0)
		w.add("c", 0).SKU.Name = new("Standard_D4s_v5")
		w.start()
		pricer, from, to := w.provider.(cloudprovider.Pricer), time.Now(), time.Now().Add(2*time.Hour)
		node := w.template().DeepCopy()
		for name, wanted := range map[string]float64{"template-node-for-a": 2, "template-node-for-b": 8, "any": 8} {
			node.Name = name
			price, err := pricer.NodePrice(w.Ctx, node, from, to)
			w.Must(err)
			want(w, "the price of "+name, price, wanted)
		}
		node.Name = "template-node-for-c"
		_, err := pricer.NodePrice(w.Ctx, node, from, to)
		w.WantError(err, "no list price")

		requests := corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}}
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: requests}}}}
		price, err := pricer.PodPrice(w.Ctx, pod, from, to)
		w.Must(err)
		want(w, "the pod's price", price, 1)
		w.wantCalls(fakeazure.Prices, 3)
		want(w, "the credentials sent", w.calls(fakeazure.Prices)[0].Header.Get("Authorization"), "")
	})
}
