//go:build e2e

package e2e

import (
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/oci/fakeoci"
	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const ociShape = "VM.GPU.A10.1"

// startOCI serves a fake OCI whose instances join the cluster. Those of instance pools join without a provider ID.
// It sets the environment, so its case cannot run beside others.
func startOCI(t *testing.T, c *rig.Cluster) *fakeoci.Server {
	o := fakeoci.New()
	o.Edit(func(s *fakeoci.State) { s.AddShape(ociShape, "Intel Xeon", 15, 240, 1, "NVIDIA A10") })
	server := httptest.NewServer(o)
	t.Cleanup(server.Close)
	fakeoci.Isolate(t, server.URL)
	followCloud(t, c, func() []*corev1.Node { return settleOCI(o) }, nil)
	return o
}

func settleOCI(tenancy *fakeoci.Server) (nodes []*corev1.Node) {
	tenancy.Edit(func(s *fakeoci.State) {
		for _, pool := range s.Pools {
			s.Settle(pool)
			for _, instance := range pool.Instances {
				nodes = append(nodes, ociNode(pool, instance))
			}
		}
	})
	return nodes
}

func ociNode(pool *fakeoci.Pool, instance *fakeoci.Instance) *corev1.Node {
	node := cloudNode(instance.Address, "", "cpu=30 memory=236Gi nvidia.com/gpu=1", labels.Set{rig.PoolLabel: pool.Name})
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: instance.Address}}
	if pool.Kind == fakeoci.NodePool {
		node.Spec.ProviderID = instance.ID
	}
	return node
}

func ociTraining(name string) rig.App {
	return rig.App{Name: name, Replicas: 2, PluginGPUs: 1, Edit: func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Tolerations = []corev1.Toleration{{Key: "nvidia.com/gpu", Operator: corev1.TolerationOpExists}}
	}}
}

func TestOCIScalesGPUsFromZeroPastASoldOutPoolAndBack(t *testing.T) {
	c := rig.Start(t)
	tenancy := startOCI(t, c)
	for _, kind := range []fakeoci.Kind{fakeoci.InstancePool, fakeoci.NodePool} {
		app := string(kind)
		var scarce, plenty *fakeoci.Pool
		tenancy.Edit(func(s *fakeoci.State) {
			scarce = s.AddPool(kind, "scarce", ociShape, 0)
			scarce.Refusal = fakeoci.OutOfCapacity()
			plenty = s.AddPool(kind, "plenty", ociShape, 1)
			s.Calls = nil
		})
		preferGroup(t, c, scarce.ID, plenty.ID)
		flags := rig.QuickScaleDown("--cloud-provider=oci", "--nodes=0:3:"+scarce.ID, "--nodes=0:3:"+plenty.ID, "--expander=priority")
		c.Deploy(ociTraining(app))
		c.WaitRunning(app, 1)

		proposeOnly(t, c, flags, "Would grow group scarce from 0 to 1")
		tenancy.Edit(func(s *fakeoci.State) {
			if i := slices.IndexFunc(s.Calls, fakeoci.Call.IsWrite); i >= 0 {
				t.Errorf("the dry run called %s", s.Calls[i].Operation)
			}
		})

		autoscaler := c.Autoscale(flags...)
		c.WaitRunning(app, 2)
		c.Eventually(10*time.Second, "an event gives OCI's reason", func() bool {
			return strings.Contains(strings.Join(c.Events("ScaleUpFailed"), "\n"), scarce.ID+" due to OutOfResource.OutOfCapacity")
		})
		c.Eventually(10*time.Second, "each Node has a provider ID", func() bool {
			return !slices.ContainsFunc(c.Nodes("plenty"), func(node corev1.Node) bool { return node.Spec.ProviderID == "" })
		})
		c.Scale(app, 0)
		c.Eventually(30*time.Second, "the idle nodes are removed", func() bool { return len(c.Nodes("plenty")) == 0 })
		autoscaler.Stop(30 * time.Second)
		tenancy.Edit(func(*fakeoci.State) {
			if !slices.Equal(scarce.History, []int{0, 1, 0}) || !slices.Equal(plenty.History, []int{1, 2, 1, 0}) {
				t.Errorf("the sizes of the %ss went through %v and %v", kind, scarce.History, plenty.History)
			}
			if len(plenty.Ended)+len(plenty.Leaked) > 0 {
				t.Errorf("OCI ended %v undrained, and %v run on outside the pool", plenty.Ended, plenty.Leaked)
			}
		})
	}
}

func TestChartGivesOCIItsPoolsAndCredentials(t *testing.T) {
	t.Parallel()
	const discovery = "compartmentId:a,instancepoolTags:b=c&d=e,min:0,max:2"
	for values, want := range map[string]string{
		"{}": "--nodes=0:4:ocid1.nodepool.oc1.phx.aaaaaaaaexample",
		"{autoscalingGroups: [], extraArgs: {node-group-auto-discovery: '" + discovery + "'}}": "--node-group-auto-discovery=" + discovery,
	} {
		rendered := renderChart(t, chartExample(t, "oci"), values)
		if command := rendered.pod(t).Spec.Containers[0].Command; !slices.Contains(command, want) {
			t.Errorf("%s is not in %q", want, command)
		}
		if variables := rendered.variables(t); !slices.Contains(variables, "OCI_RESOURCE_PRINCIPAL_VERSION=2.2") {
			t.Errorf("the variables are %q", variables)
		}
		rendered.wantPermissions(t, corePermissions(t))
	}
}
