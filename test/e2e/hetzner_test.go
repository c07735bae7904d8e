//go:build e2e

package e2e

import (
	"encoding/base64"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/hetzner/fakehcloud"
	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const hetznerConfig = `{
  "imagesForArch": {"amd64": "ubuntu-24.04"}, "defaultSubnetIPRange": "10.0.2.0/24",
  "nodeConfigs": {"small": {"cloudInit": "dummy-join-token"}, "large": {"cloudInit": "dummy-join-token"}}
}`

// This case sets the environment, so it cannot run beside the others.
func TestHetznerScalesFromZeroAndBack(t *testing.T) {
	c, cloud := rig.Start(t), fakehcloud.New()
	cloud.Edit(func(s *fakehcloud.State) {
		s.ActionTime = 500 * time.Millisecond
		s.SoldOut = []string{"cpx31"}
		s.AddServer("large-of-another-cluster", map[string]string{"hcloud/node-group": "large"})
		s.ListLag = time.Second
	})
	api := httptest.NewServer(cloud)
	t.Cleanup(api.Close)
	t.Setenv("HCLOUD_ENDPOINT", api.URL+"/v1")
	t.Setenv("HCLOUD_TOKEN", fakehcloud.Token)
	t.Setenv("HCLOUD_NETWORK", "cluster")
	t.Setenv("HCLOUD_CLUSTER_CONFIG", base64.StdEncoding.EncodeToString([]byte(hetznerConfig)))
	flags := rig.QuickScaleDown("--cloud-provider=hetzner", "--v=10", "--expander=price",
		"--nodes=0:3:CPX31:FSN1:small", "--nodes=0:3:CPX51:SIN:large")
	c.Deploy(rig.App{Name: "web", Replicas: 1, CPU: "3", Edit: func(p *corev1.PodTemplateSpec) {
		p.Spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"}
	}})

	proposeOnly(t, c, flags, "Would grow group small from 0 to 1")
	if writes := cloud.Count("") - cloud.Count("GET"); writes > 0 {
		t.Fatalf("the dry run sent %d writes", writes)
	}

	// The first process finds the cheaper group sold out, and dies before the other's server has started.
	cloud.Edit(func(s *fakehcloud.State) { s.ActionTime = time.Hour })
	first := c.Autoscale(flags...)
	c.Eventually(30*time.Second, "a server is ordered", func() bool { return len(cloud.Servers()) == 2 })
	first.Kill()
	// Only the cloud's list can tell the next process of the order, and here that starts within a second.
	cloud.Edit(func(s *fakehcloud.State) {
		s.ActionTime = 500 * time.Millisecond
		s.ListLag = 0
	})
	cloud.Finish()

	second := c.Autoscale(flags...)
	var server schema.Server
	c.Eventually(30*time.Second, "the server is started", func() bool {
		server = cloud.Servers()[1]
		return server.Status == "running"
	})
	if _, err := c.Kube.CoreV1().Nodes().Create(t.Context(), fakehcloud.NodeOf(server), metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	c.WaitRunning("web", 1)
	c.Scale("web", 0)
	c.Eventually(time.Minute, "the server is deleted", func() bool { return len(cloud.Servers()) == 1 })

	if left := cloud.Servers()[0]; left.Name != "large-of-another-cluster" || left.Status != "running" {
		t.Errorf("%s is left, and is %s", left.Name, left.Status)
	}
	if len(server.PrivateNet) != 1 || !strings.HasPrefix(server.PrivateNet[0].IP, "10.0.2.") {
		t.Errorf("the server started with the addresses %v, want one in its subnet", server.PrivateNet)
	}
	cloud.Edit(func(s *fakehcloud.State) {
		if len(s.Orders) != 2 {
			t.Errorf("%d servers were asked for, want a sold-out one and another", len(s.Orders))
		}
	})
	if _, metrics := second.Get("/metrics"); !strings.Contains(metrics, `hcloud_api_requests_total{api_endpoint="/servers/"`) {
		t.Error("the calls are not in the metrics")
	}
	log := first.Output() + second.Output()
	if !strings.Contains(log, "resource_unavailable") {
		t.Error("the log does not say that a type is sold out")
	}
	for _, secret := range []string{fakehcloud.Token, fakehcloud.RootPassword, "dummy-join-token"} {
		if strings.Contains(log, secret) {
			t.Errorf("%q is in the log", secret)
		}
	}
}

func TestChartGivesHetznerItsGroupsAndSecrets(t *testing.T) {
	t.Parallel()
	container := renderChart(t, chartExample(t, "hetzner")).pod(t).Spec.Containers[0]
	for _, want := range []string{"--cloud-provider=hetzner", "--nodes=0:10:CPX51:FSN1:workers"} {
		if !slices.Contains(container.Command, want) {
			t.Errorf("%s is not in %q", want, container.Command)
		}
	}
	if !slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == "HCLOUD_TOKEN" && v.ValueFrom != nil }) {
		t.Errorf("the token does not come from a Secret: %v", container.Env)
	}
	_, err := rig.RenderChart(t, chartNamespace, chartExample(t, "hetzner"),
		"autoscalingGroups: [{name: a, instanceType: cpx51, minSize: 0, maxSize: 1}]")
	if err == nil || !strings.Contains(err.Error(), "region") {
		t.Errorf("a group without a region gives %v", err)
	}
}
