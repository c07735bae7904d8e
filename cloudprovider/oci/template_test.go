package oci

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	oke "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/oci/fakeoci"
)

func (w *world) addShaped(shape string, ocpus, memoryGB *float32) *fakeoci.Pool {
	pool := w.add(shape, 0)
	pool.OKE.NodeShape = &shape
	pool.Launch.Shape = &shape
	if ocpus != nil {
		pool.OKE.NodeShapeConfig = &oke.NodeShapeConfig{Ocpus: ocpus, MemoryInGBs: memoryGB}
		pool.Launch.ShapeConfig = &core.InstanceConfigurationLaunchInstanceShapeConfigDetails{Ocpus: ocpus, MemoryInGBs: memoryGB}
	}
	return pool
}

func (w *world) template(pool *fakeoci.Pool) *corev1.Node {
	w.Helper()
	template, err := w.group(pool).TemplateNodeInfo(w.Ctx)
	w.Must(err)
	return template.Node
}

func hardwareOf(node *corev1.Node) string {
	has := node.Status.Allocatable
	return fmt.Sprintf("%s cpu=%s memory=%s nvidia=%s amd=%s", node.Labels[corev1.LabelArchStable], has.Cpu(), has.Memory(),
		has.Name("nvidia.com/gpu", ""), has.Name("amd.com/gpu", ""))
}

func taintsOf(node *corev1.Node) string {
	var texts []string
	for _, taint := range node.Spec.Taints {
		texts = append(texts, taint.ToString())
	}
	return strings.Join(texts, ",")
}

func TestTemplateHasTheShapesHardware(t *testing.T) {
	runBoth(t, func(w *world) {
		w.PageSize = 4
		w.AddShape("VM.GPU.A10.1", "2.6 GHz Intel Xeon Platinum 8358", 15, 240, 1, "NVIDIA A10")
		w.AddShape("BM.GPU.H100.8", "AMD EPYC", 112, 2048, 8, "NVIDIA H100")
		w.AddShape("BM.GPU.MI300X.8", "Intel Xeon", 112, 2048, 8, "AMD Instinct MI300X")
		w.AddShape("BM.GPU.GB200.4", "NVIDIA Grace", 144, 960, 4, "NVIDIA GB200")
		w.AddShape("VM.Standard.A1.Flex", "3.0 GHz Ampere Altra", 1, 6, 0, "")
		w.AddShape("VM.Standard.A2.Flex", "", 1, 6, 0, "")
		w.AddShape("VM.Future.Flex", "AmpereOne", 1, 6, 0, "")
		w.AddShape("VM.Standard.E4.Flex", "AMD EPYC 7J13", 1, 8, 0, "").MemoryOptions = &core.ShapeMemoryOptions{
			DefaultPerOcpuInGBs: new(float32(16)),
		}
		n := func(value float32) *float32 { return &value }
		want := map[*fakeoci.Pool]string{
			w.addShaped("VM.GPU.A10.1", nil, nil):            "amd64 cpu=30 memory=240Gi nvidia=1 amd=0",
			w.addShaped("BM.GPU.H100.8", n(112), n(2048)):    "amd64 cpu=224 memory=2Ti nvidia=8 amd=0",
			w.addShaped("BM.GPU.H100.8", n(112), nil):        "amd64 cpu=224 memory=2Ti nvidia=8 amd=0",
			w.addShaped("BM.GPU.MI300X.8", nil, nil):         "amd64 cpu=224 memory=2Ti nvidia=0 amd=8",
			w.addShaped("BM.GPU.GB200.4", nil, nil):          "arm64 cpu=144 memory=960Gi nvidia=4 amd=0",
			w.addShaped("VM.Standard.A1.Flex", n(4), nil):    "arm64 cpu=4 memory=24Gi nvidia=0 amd=0",
			w.addShaped("VM.Standard.A2.Flex", n(4), n(8)):   "arm64 cpu=8 memory=8Gi nvidia=0 amd=0",
			w.addShaped("VM.Future.Flex", nil, nil):          "arm64 cpu=2 memory=6Gi nvidia=0 amd=0",
			w.addShaped("VM.Standard.E4.Flex", n(3), nil):    "amd64 cpu=6 memory=48Gi nvidia=0 amd=0",
			w.addShaped("VM.Standard.E9.Flex", n(2), n(1.5)): "amd64 cpu=4 memory=1536Mi nvidia=0 amd=0",
		}
		if w.kind == fakeoci.InstancePool {
			pool := w.addShaped("VM.Standard.E4.Flex", nil, nil)
			pool.Launch.ShapeConfig = &core.InstanceConfigurationLaunchInstanceShapeConfigDetails{Vcpus: new(8)}
			want[pool] = "amd64 cpu=8 memory=64Gi nvidia=0 amd=0"
		}
		w.start()
		suffix := map[fakeoci.Kind]string{fakeoci.NodePool: "=present:NoSchedule", fakeoci.InstancePool: ":NoSchedule"}[w.kind]
		for pool, hardware := range want {
			var taints string
			if !strings.HasSuffix(hardware, "amd=0") {
				taints = "amd.com/gpu" + suffix
			} else if !strings.Contains(hardware, "nvidia=0") {
				taints = "nvidia.com/gpu" + suffix
			}
			if node := w.template(pool); hardwareOf(node) != hardware || taintsOf(node) != taints {
				w.Errorf("%s has %s and %q, want %s and %q", pool.Name, hardwareOf(node), taintsOf(node), hardware, taints)
			}
		}
	})
}

func TestTemplateIsNoGuessWhileShapesCannotBeListed(t *testing.T) {
	runBoth(t, func(w *world) {
		w.AddShape("VM.GPU.A10.1", "Intel", 15, 240, 1, "NVIDIA A10")
		pool := w.addShaped("VM.GPU.A10.1", new(float32(15)), new(float32(240)))
		w.fail("ListShapes", denied)
		w.start()
		if _, err := w.group(pool).TemplateNodeInfo(w.Ctx); !errors.Is(err, cloudprovider.ErrNoTemplate) {
			w.Errorf("got %v, want no template", err)
		}
		w.Intercept = nil
		w.loopAfter(retryTime)
		if got := hardwareOf(w.template(pool)); !strings.Contains(got, "nvidia=1") {
			w.Errorf("the template has %s", got)
		}
	})
}

func TestTemplateHasThePoolsLabelsAndLimits(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.add("a", 0)
		pool.FaultDomains = []string{"FAULT-DOMAIN-2", "FAULT-DOMAIN-3"}
		pool.OKE.InitialNodeLabels = []oke.KeyValue{{Key: new("team"), Value: new("ml")}, {Key: new("kubernetes.io/arch"), Value: new("z")}}
		pool.OKE.NodeSourceDetails = oke.NodeSourceViaImageDetails{BootVolumeSizeInGBs: new(int64(212))}
		pool.Launch.SourceDetails = core.InstanceConfigurationInstanceSourceViaImageDetails{BootVolumeSizeInGBs: new(int64(212))}
		pool.Network = oke.OciVcnIpNativeNodePoolPodNetworkOptionDetails{MaxPodsPerNode: new(31)}
		w.start()
		labels := map[string]string{
			"kubernetes.io/arch": "amd64", "beta.kubernetes.io/arch": "amd64",
			"kubernetes.io/os": "linux", "beta.kubernetes.io/os": "linux",
			"node.kubernetes.io/instance-type": smallShape, "beta.kubernetes.io/instance-type": smallShape,
			"topology.kubernetes.io/region": "phx", "failure-domain.beta.kubernetes.io/region": "phx",
			"topology.kubernetes.io/zone": "PHX-AD-1", "failure-domain.beta.kubernetes.io/zone": "PHX-AD-1",
			"oci.oraclecloud.com/fault-domain": "FAULT-DOMAIN-2",
		}
		pods := int64(110)
		if w.kind == fakeoci.NodePool {
			labels["team"] = "ml"
			pods = 31
		}
		node := w.template(pool)
		if diff := cmp.Diff(labels, node.Labels); diff != "" {
			w.Errorf("labels (-want +got):\n%s", diff)
		}
		if has := node.Status.Allocatable; has.Pods().Value() != pods || has.StorageEphemeral().Value() != 180<<30 {
			w.Errorf("the template has %s pods and %s of storage, want %d and 180Gi", has.Pods(), has.StorageEphemeral(), pods)
		}
	})
}

func TestStorageTagWinsUnlessItIsMalformed(t *testing.T) {
	const fallback = 38 << 30 / 10 * 9
	for tag, want := range map[string]int64{"100 Gi": 100 << 30, "100GB": fallback, "-1": fallback, "": fallback} {
		run(t, fakeoci.NodePool, func(w *world) {
			pool := w.add("a", 0)
			pool.Tags[storageTag] = tag
			w.start()
			got, warned := w.template(pool).Status.Allocatable.StorageEphemeral().Value(), strings.Contains(w.Logs(), storageTag)
			if got != want || warned != (want == fallback && tag != "") {
				w.Errorf("the tag %q gives %d, want %d; warned: %v", tag, got, want, warned)
			}
		})
	}
}

func TestTemplateHasTheKubeletsTaints(t *testing.T) {
	const gpu = "nvidia.com/gpu=present:NoSchedule"
	for args, want := range map[string]string{
		"--v=2": gpu,
		"--v=2 --register-with-taints=a=b:NoSchedule,c:NoExecute --max-pods=9":      "a=b:NoSchedule,c:NoExecute," + gpu,
		`-register-with-taints  "a=b:NoSchedule"`:                                   "a=b:NoSchedule," + gpu,
		"--register-with-taints=a:NoSchedule\n--register-with-taints='b:NoExecute'": "b:NoExecute," + gpu,
		"--register-with-taints=nvidia.com/gpu=true:NoSchedule":                     "nvidia.com/gpu=true:NoSchedule",
	} {
		run(t, fakeoci.NodePool, func(w *world) {
			w.AddShape("VM.GPU.A10.1", "Intel", 15, 240, 1, "NVIDIA A10")
			pool := w.addShaped("VM.GPU.A10.1", nil, nil)
			pool.OKE.NodeMetadata = map[string]string{"kubelet-extra-args": args}
			w.start()
			if got := taintsOf(w.template(pool)); got != want {
				w.Errorf("%q gives %s, want %s", args, got, want)
			}
		})
	}
}
