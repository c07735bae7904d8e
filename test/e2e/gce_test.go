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

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/gce/fakegce"
	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// settleGCE returns the Nodes of a cluster without GKE's labels.
func settleGCE(cloud *fakegce.Server) (nodes []*corev1.Node) {
	cloud.Edit(func(s *fakegce.State) {
		for _, mig := range s.MIGs {
			mig.Settle()
			for _, instance := range mig.Instances {
				if instance.InstanceStatus == "RUNNING" {
					nodes = append(nodes, cloudNode(instance.Name, mig.ProviderID(instance), "cpu=208 memory=1842Gi nvidia.com/gpu=8",
						labels.Set{rig.PoolLabel: "gpu"}))
				}
			}
		}
	})
	return nodes
}

// It sets the environment, so it cannot run beside others.
func TestGCEScalesGPUsFromZeroAndBack(t *testing.T) {
	c, cloud := rig.Start(t), fakegce.New()
	server := httptest.NewServer(cloud)
	t.Cleanup(server.Close)
	var scarce, queued *fakegce.MIG
	cloud.Edit(func(s *fakegce.State) {
		const variables = "AUTOSCALER_ENV_VARS: node_labels=" + rig.PoolLabel + "=gpu"
		scarce = s.AddMIG("gpu-scarce", "a3-highgpu-8g", 0)
		scarce.SetKubeEnv(variables)
		scarce.SoldOut = true
		queued = s.AddMIG("gpu-queued", "a3-highgpu-8g", 0)
		queued.SetKubeEnv(variables + ";autoscaling_options=resizerequests=true")
		queued.SoldOut = true
	})
	followCloud(t, c, func() []*corev1.Node { return settleGCE(cloud) }, nil)
	holds := func(test func() bool) func() bool {
		return func() (held bool) {
			cloud.Edit(func(*fakegce.State) { held = test() })
			return held
		}
	}
	preferGroup(t, c, "scarce", "queued")
	flags := rig.QuickScaleDown("--cloud-provider=gce", "--cloud-config="+fakegce.Isolate(t, server.URL), "--expander=priority",
		"--node-group-auto-discovery=mig:namePrefix=gpu-,max=4", "--gce-mig-instances-min-refresh-wait-time=0")
	c.Deploy(rig.App{Name: "train", Replicas: 2, PluginGPUs: 8})
	awaitJudged(c, "train", 2)

	proposeOnly(t, c, flags, "Would grow group gpu-scarce from 0 to 2 for 2 pods")
	cloud.Edit(func(s *fakegce.State) {
		if i := slices.IndexFunc(s.Calls, fakegce.Call.IsWrite); i >= 0 {
			t.Errorf("the dry run called %s", s.Calls[i].Method)
		}
	})

	first := c.Autoscale(flags...)
	c.Eventually(30*time.Second, "the order moves to a resize request", holds(func() bool { return len(queued.Requests) == 1 }))
	c.Eventually(10*time.Second, "an event gives the reason", func() bool {
		return strings.Contains(strings.Join(c.Events("ScaleUpFailed"), "\n"), "OutOfResource.RESOURCE_POOL_EXHAUSTED")
	})
	first.Kill()
	second := c.Autoscale(flags...)
	c.Eventually(30*time.Second, "some loops pass", func() bool { return second.Loops() > 3 })
	cloud.Edit(func(*fakegce.State) { queued.SoldOut = false })
	c.WaitRunning("train", 2)

	c.Scale("train", 1)
	c.Eventually(30*time.Second, "the idle node is removed", func() bool { return len(c.Nodes("gpu")) == 1 })
	c.WaitRunning("train", 1)
	c.Scale("train", 0)
	c.Eventually(30*time.Second, "the last node is removed", func() bool { return len(c.Nodes("gpu")) == 0 })
	cloud.Edit(func(*fakegce.State) {
		if !slices.Equal(scarce.History, []int{0, 2, 0}) || !slices.Equal(queued.History, []int{0, 2, 1, 0}) || len(queued.Requests) > 0 {
			t.Errorf("the sizes went through %v and %v, and %d requests are left", scarce.History, queued.History, len(queued.Requests))
		}
	})
	if _, metrics := second.Get("/metrics"); !strings.Contains(metrics,
		`cluster_autoscaler_gce_request_count{resource="instance_group_managers",verb="delete_instances"} 2`) {
		t.Error("the metrics do not count the two deletions")
	}
}

func TestChartGivesGCEItsGroups(t *testing.T) {
	t.Parallel()
	const url = "https://content.googleapis.com/compute/v1/projects/p/zones/z/instanceGroups/web"
	rendered := renderChart(t, chartExample(t, "gce"),
		"{cloudConfigPath: /etc/gce.conf, autoDiscovery: {clusterName: prod}}",
		"autoscalingGroups: [{name: '"+url+"', minSize: 1, maxSize: 4}]")
	want := []string{
		"./cluster-autoscaler", "--cloud-provider=gce", "--namespace=autoscaling", "--cluster-name=prod",
		"--node-group-auto-discovery=mig:namePrefix=prod-gpu-,min=0,max=16", "--nodes=1:4:" + url, "--regional=true", "--v=1",
	}
	if got := rendered.pod(t).Spec.Containers[0].Command; !slices.Equal(got, want) {
		t.Errorf("the command is %q, want %q", got, want)
	}
	rendered.wantPermissions(t, corePermissions(t))
}
