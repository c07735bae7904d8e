package aws

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/aws/fakeaws"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

func mix(g *fakeaws.Group, overrides ...types.LaunchTemplateOverrides) {
	g.MixedInstancesPolicy = &types.MixedInstancesPolicy{
		LaunchTemplate: &types.LaunchTemplate{LaunchTemplateSpecification: g.LaunchTemplate, Overrides: overrides},
	}
	g.LaunchTemplate = nil
}

func manage(g *fakeaws.Group, cluster, name string) {
	g.Tag("aws:eks:cluster-name", cluster)
	g.Tag("eks:nodegroup-name", name)
}

func atLeast(vCPUs, memoryMiB int32) *types.InstanceRequirements {
	return &types.InstanceRequirements{VCpuCount: &types.VCpuCountRequest{Min: &vCPUs}, MemoryMiB: &types.MemoryMiBRequest{Min: &memoryMiB}}
}

func (w *world) useType(template, instanceType string) {
	w.Templates[template] = []string{"<instanceType>" + instanceType + "</instanceType>"}
}

func (w *world) useImage(template, architecture string) {
	w.Templates[template] = []string{"<imageId>ami-" + template + "</imageId>"}
	w.Images["ami-"+template] = architecture
}

func (w *world) capacity(name string) map[corev1.ResourceName]string {
	node := w.template(name)
	amounts := map[corev1.ResourceName]string{}
	want(w, "allocatable", node.Status.Allocatable, node.Status.Capacity)
	for resource, amount := range node.Status.Capacity {
		amounts[resource] = amount.String()
	}
	return amounts
}

func (w *world) typeOf(name string) string {
	w.Helper()
	return w.template(name).Labels[corev1.LabelInstanceTypeStable]
}

func (w *world) wantNoTemplate(name, cause string) {
	w.Helper()
	if _, err := w.group(name).TemplateNodeInfo(w.Ctx); !errors.Is(err, cloudprovider.ErrNoTemplate) {
		w.Errorf("the template of %s gives the error %v", name, err)
	}
	want(w, "reports of "+name, w.TimesLogged("no template", `group="`+name, cause), 1)
}

func TestTagsDescribeNodesAndOptions(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 1)
		for key, value := range map[string]string{
			"label/team": "ml", "label/kubernetes.io/os": "windows", "taint/gpu": ":NoSchedule", "taint/bad": "true",
			"resources/pods": "29", "resources/example.com/fpga": "2", "resources/cpu": "many", "resources/memory": "1e999999",
			"autoscaling-options/scaledownutilizationthreshold": "0.2", "autoscaling-options/scaledowngpuutilizationthreshold": "1.1",
			"autoscaling-options/scaledownunneededtime": "1h", "autoscaling-options/scaledownunreadytime": "soon",
			"autoscaling-options/ignoredaemonsetsutilization": "true",
		} {
			g.Tag(tagPrefix+key, value)
		}
		w.start()
		want(w, "labels", w.template("a").Labels, map[string]string{
			"team": "ml", corev1.LabelOSStable: "windows", corev1.LabelArchStable: "amd64", corev1.LabelInstanceTypeStable: "m5.large",
			corev1.LabelTopologyRegion: "us-east-1", corev1.LabelTopologyZone: "us-east-1a", ebsZoneLabel: "us-east-1a",
		})
		want(w, "taints", w.template("a").Spec.Taints, []corev1.Taint{{Key: "gpu", Effect: "NoSchedule"}})
		want(w, "capacity", w.capacity("a"), map[corev1.ResourceName]string{
			"cpu": "2", "memory": "8Gi", "pods": "29", kit.NvidiaGPU: "0", "example.com/fpga": "2",
		})
		options, err := w.group("a").(cloudprovider.ConfigurableGroup).Options(w.Ctx, config.Group{UnreadyTime: time.Minute})
		w.Must(err)
		want(w, "options", options, config.Group{
			UtilizationThreshold: 0.2, GPUUtilizationThreshold: 1.1,
			UnneededTime: time.Hour, UnreadyTime: time.Minute, IgnoreDaemonSets: true,
		})
		want(w, "malformed tags reported", w.TimesLogged("skipping the tag", `group="a"`)+w.TimesLogged("is corrected"), 4)
	})
}

func TestRequirementsGiveTheirMinimums(t *testing.T) {
	run(t, func(w *world) {
		w.Matches = func(url.Values) []string { return []string{"p4d.24xlarge"} }
		for name, count := range map[string]*types.AcceleratorCountRequest{"counted": {Min: new(int32(4))}, "uncounted": nil} {
			r := atLeast(8, 65536)
			r.AcceleratorCount = count
			r.AcceleratorManufacturers = []types.AcceleratorManufacturer{"nvidia"}
			r.AcceleratorTypes = []types.AcceleratorType{"gpu"}
			mix(w.add(name, 0, 9, 0), types.LaunchTemplateOverrides{InstanceRequirements: r})
			w.useImage(name, "x86_64")
		}
		mix(w.add("imageless", 0, 9, 0), types.LaunchTemplateOverrides{InstanceRequirements: atLeast(1, 1)})
		w.start()
		want(w, "capacity", w.capacity("counted"), map[corev1.ResourceName]string{
			"cpu": "8", "memory": "64Gi", "pods": "110", kit.NvidiaGPU: "4",
		})
		want(w, "GPUs without a count", w.capacity("uncounted")[kit.NvidiaGPU], "8")
		w.wantNoTemplate("imageless", "no ImageId")
	})
}

func TestMatchingPassesEveryFieldAndTakesTheSmallest(t *testing.T) {
	run(t, func(w *world) {
		r := atLeast(2, 1024)
		r.AllowedInstanceTypes = []string{"m*"}
		r.NetworkBandwidthGbps = &types.NetworkBandwidthGbpsRequest{Min: new(1.5)}
		r.MaxSpotPriceAsPercentageOfOptimalOnDemandPrice = new(int32(70))
		r.BaselinePerformanceFactors = &types.BaselinePerformanceFactorsRequest{Cpu: &types.CpuPerformanceFactorRequest{}}
		mix(w.add("a", 0, 9, 0), types.LaunchTemplateOverrides{InstanceRequirements: atLeast(16, 1024)},
			types.LaunchTemplateOverrides{
				InstanceRequirements: r, LaunchTemplateSpecification: &types.LaunchTemplateSpecification{LaunchTemplateName: new("arm")},
			})
		w.useImage("a", "x86_64")
		w.Templates["arm"] = []string{"<imageId>resolve:ssm:/latest</imageId>"}
		w.Aliases["resolve:ssm:/latest"] = "ami-arm"
		w.Images["ami-arm"] = "arm64"
		w.add("b", 0, 9, 0)
		w.Templates["b"] = []string{"<imageId>ami-a</imageId><instanceRequirements><vCpuCount><min>9</min></vCpuCount>" +
			"<memoryMiB><min>1</min></memoryMiB><baselinePerformanceFactors><cpu>" +
			"<referenceSet><item><instanceFamily>m5</instanceFamily></item></referenceSet>" +
			"</cpu></baselinePerformanceFactors></instanceRequirements>"}
		asked := map[string]url.Values{}
		w.Matches = func(form url.Values) []string {
			if asked[form.Get("InstanceRequirements.VCpuCount.Min")] = form; form.Get("ArchitectureType.1") == "arm64" {
				return []string{"m6g.4xlarge", "m6g.2xlarge", "m6g.large", "m6g.xlarge"}
			}
			return []string{"m5.4xlarge"}
		}
		w.start()
		want(w, "type", w.typeOf("a"), "m6g.large")
		for field, value := range map[string]string{
			"AllowedInstanceType.1": "m*", "NetworkBandwidthGbps.Min": "1.5", "MaxSpotPriceAsPercentageOfOptimalOnDemandPrice": "70",
		} {
			want(w, field, asked["2"].Get("InstanceRequirements."+field), value)
		}
		want(w, "reference", asked["9"].Get("InstanceRequirements.BaselinePerformanceFactors.Cpu.Reference.1.InstanceFamily"), "m5")
		want(w, "cores from a launch template's requirements", w.capacity("b")["cpu"], "16")

		w.on("GetInstanceTypesFromInstanceRequirements", func(call fakeaws.Call) fakeaws.Fault {
			if call.Form.Has("NextToken") {
				return fakeaws.Fault{Code: "InvalidNextToken"}
			}
			return fakeaws.Fault{}
		})
		w.start()
		w.wantNoTemplate("a", "InvalidNextToken")
	})
}

func TestAnUnreadableLaunchTemplateAffectsOnlyItsGroup(t *testing.T) {
	run(t, func(w *world) {
		mix(w.add("bad", 0, 9, 1))
		delete(w.Templates, "bad")
		w.add("good", 0, 9, 1)
		w.add("twin", 0, 9, 1).LaunchTemplate = w.Groups["good"].LaunchTemplate
		w.add("zoneless", 0, 9, 0).AvailabilityZones = nil
		w.start()
		w.refreshAfter(listInterval)
		want(w, "reads", w.takeCalls()[readTemplates], 2)
		w.fail(readTemplates, 9, fakeaws.Fault{Code: "UnauthorizedOperation", Status: http.StatusForbidden})
		w.refreshAfter(retryTime)
		want(w, "the last good type", w.typeOf("twin"), "m5.large")
		w.wantNoTemplate("bad", "NotFound")
		w.wantNoTemplate("zoneless", "zone")
		w.Must(w.group("bad").IncreaseSize(w.Ctx, 1))
	})
}

func TestChangedAndNewInstanceTypesShow(t *testing.T) {
	for _, static := range []bool{false, true} {
		run(t, func(w *world) {
			w.staticTypes = static
			g := w.add("a", 0, 9, 0)
			w.add("latest", 0, 9, 0).LaunchTemplate.Version = new("$Latest")
			w.start()
			w.Types["z9.large"] = "<vCpuInfo><defaultVCpus>3</defaultVCpus></vCpuInfo>" +
				"<memoryInfo><sizeInMiB>4096</sizeInMiB></memoryInfo>" +
				"<processorInfo><supportedArchitectures><item>arm64</item></supportedArchitectures></processorInfo>" +
				"<gpuInfo><gpus><item><count>2</count><manufacturer>NVIDIA</manufacturer></item></gpus></gpuInfo>"
			w.Templates["a"] = append(w.Templates["a"], "<instanceType>z9.large</instanceType>")
			g.LaunchTemplate.Version = new("2")
			w.Templates["latest"] = append(w.Templates["latest"], "<instanceType>c5.large</instanceType>")
			w.refreshAfter(listInterval)
			if static {
				w.wantNoTemplate("a", "z9.large")
				want(w, "calls", w.takeCalls()["DescribeInstanceTypes"], 0)
			} else {
				want(w, "capacity", w.capacity("a"), map[corev1.ResourceName]string{
					"cpu": "3", "memory": "4Gi", "pods": "110", kit.NvidiaGPU: "2",
				})
				want(w, "architecture", w.template("a").Labels[corev1.LabelArchStable], "arm64")
			}
			w.refreshAfter(listInterval)
			want(w, "type of the latest version", w.typeOf("latest"), "c5.large")
		})
	}
}

func TestTheFirstOverrideIsTheModel(t *testing.T) {
	run(t, func(w *world) {
		large := types.LaunchTemplateOverrides{InstanceType: new("m5.large")}
		larger := types.LaunchTemplateOverrides{InstanceType: new("m5.xlarge")}
		mix(w.add("down", 0, 9, 0), larger, large)
		mix(w.add("up", 0, 9, 0), large, larger)
		w.fail("DescribeInstanceTypes", 9, fakeaws.Fault{Code: "UnauthorizedOperation", Status: http.StatusForbidden})
		w.start()
		want(w, "types", []string{w.typeOf("down"), w.typeOf("up")}, []string{"m5.xlarge", "m5.large"})
		want(w, "warnings", []int{w.TimesLogged("is smaller", `group="down"`), w.TimesLogged(`group="up"`)}, []int{1, 0})
		declared, _ := w.group("up").TemplateNodeInfo(w.Ctx)
		want(w, "all types", declared.InstanceTypes, []string{"m5.large", "m5.xlarge"})
	})
}

func TestRegionGPUMakerArchitectureAndSystem(t *testing.T) {
	run(t, func(w *world) {
		w.add("local", 0, 9, 0).AvailabilityZones = []string{"us-east-1-bos-1a"}
		w.useType("local", "g4ad.8xlarge")
		w.add("mac", 0, 9, 0)
		w.useType("mac", "mac2.metal")
		manage(w.add("windows", 0, 9, 0), "c", "w")
		manage(w.add("tagged", 0, 9, 0), "c", "w")
		w.Groups["tagged"].Tag(tagPrefix+"label/kubernetes.io/os", "other")
		w.NodeGroups["c/w"] = `{"amiType": "WINDOWS_CORE_2022_x86_64"}`
		w.start()
		want(w, "region", w.template("local").Labels[corev1.LabelTopologyRegion], "us-east-1")
		want(w, "GPUs", []string{w.capacity("local")["amd.com/gpu"], w.capacity("local")[kit.NvidiaGPU]}, []string{"2", "0"})
		want(w, "architecture", w.template("mac").Labels[corev1.LabelArchStable], "arm64")
		want(w, "system", w.template("windows").Labels[corev1.LabelOSStable], "windows")
		want(w, "tagged system", w.template("tagged").Labels[corev1.LabelOSStable], "other")
	})
}

func TestManagedNodeGroups(t *testing.T) {
	run(t, func(w *world) {
		for _, cluster := range []string{"one", "two"} {
			g := w.add(cluster, 0, 9, 0)
			manage(g, cluster, "work")
			g.Tag(tagPrefix+"taint/both", "tag:NoSchedule")
			g.Tag(tagPrefix+"label/home", "tag")
			w.NodeGroups[cluster+"/work"] = fmt.Sprintf(`{"nodegroupName": "work", "capacityType": "SPOT", "diskSize": 20,
				"version": "1.36", "labels": {"home": %q},
				"taints": [{"key": "both", "value": "eks", "effect": "NO_SCHEDULE"}, {"key": "bare", "effect": "NO_EXECUTE"}],
				"tags": {%q: "58"}}`,
				cluster, tagPrefix+"resources/pods")
		}
		w.start()
		clear(w.NodeGroups)
		w.refreshAfter(7 * time.Minute)
		for _, cluster := range []string{"one", "two"} {
			node := w.template(cluster)
			for key, value := range map[string]string{
				"home": cluster, eksGroupLabel: "work", "eks.amazonaws.com/capacityType": "SPOT", "diskSize": "20", "k8sVersion": "1.36",
			} {
				want(w, key, node.Labels[key], value)
			}
			want(w, "taints", node.Spec.Taints, []corev1.Taint{
				{Key: "both", Value: "eks", Effect: "NoSchedule"}, {Key: "bare", Effect: "NoExecute"},
			})
			want(w, "pods", w.capacity(cluster)["pods"], "58")
			want(w, "reports", w.TimesLogged("ResourceNotFoundException", `group="`+cluster), 1)
		}
	})
}

func TestAcceleratorsAndLaunchOptionsAreDeclared(t *testing.T) {
	run(t, func(w *world) {
		const size = "<vCpuInfo><defaultVCpus>4</defaultVCpus></vCpuInfo><memoryInfo><sizeInMiB>4096</sizeInMiB></memoryInfo>"
		w.Types["g9f.large"] = size +
			"<gpuInfo><gpus><item><count>0</count><logicalGpuCount>1</logicalGpuCount>" +
			"<manufacturer>NVIDIA</manufacturer></item></gpus></gpuInfo>"
		w.Types["inf9.large"] = size + "<neuronInfo><neuronDevices><item><count>3</count>" +
			"<coreInfo><count>2</count><version>2</version></coreInfo></item></neuronDevices></neuronInfo>"
		wanted := map[string]map[corev1.ResourceName]string{
			"g6f.large":     {kit.NvidiaGPU: "1"},
			"g9f.large":     {kit.NvidiaGPU: "1"},
			"inf2.24xlarge": {"aws.amazon.com/neuron": "6", "aws.amazon.com/neuroncore": "12"},
			"inf9.large":    {"aws.amazon.com/neuron": "3", "aws.amazon.com/neuroncore": "6"},
			"trn2.48xlarge": {"aws.amazon.com/neuron": "16", "aws.amazon.com/neuroncore": ""},
			"p5.48xlarge":   {"cpu": "192", "vpc.amazonaws.com/efa": ""},
			"plain":         {"cpu": "96", "vpc.amazonaws.com/efa": "2", kit.NvidiaGPU: "8"},
			"mixed":         {"cpu": "96", "vpc.amazonaws.com/efa": "2", kit.NvidiaGPU: "8"},
			"unreadable":    {"cpu": "192", kit.NvidiaGPU: "8"},
		}
		for name := range wanted {
			w.add(name, 0, 9, 0)
			w.useType(name, name)
		}
		const options = "<cpuOptions><coreCount>96</coreCount><threadsPerCore>1</threadsPerCore></cpuOptions><networkInterfaceSet>" +
			"<item><interfaceType>efa</interfaceType></item><item><interfaceType>efa-only</interfaceType></item>" +
			"<item><interfaceType>interface</interfaceType></item></networkInterfaceSet>"
		w.Templates["plain"] = []string{"<instanceType>p5.48xlarge</instanceType>" + options}
		w.Templates["mixed"] = []string{options}
		delete(w.Templates, "unreadable")
		mix(w.Groups["mixed"], types.LaunchTemplateOverrides{InstanceType: new("p5.48xlarge")})
		mix(w.Groups["unreadable"], types.LaunchTemplateOverrides{InstanceType: new("p5.48xlarge")})
		w.start()
		for name, amounts := range wanted {
			for resource, amount := range amounts {
				want(w, fmt.Sprint(resource, " of ", name), w.capacity(name)[resource], amount)
			}
		}
	})
}
