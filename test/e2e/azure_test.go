//go:build e2e

package e2e

import (
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/azure/fakeazure"
	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const azureGPUSize = "Standard_ND96isr_H100_v5"

// startAzure serves a fake Azure whose VMs join the cluster. It sets the environment, so its cases cannot run beside others.
func startAzure(t *testing.T, c *rig.Cluster) (_ *fakeazure.Server, cloudConfig string) {
	a := fakeazure.New()
	server := httptest.NewTLSServer(a)
	t.Cleanup(server.Close)
	write := func(content []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	fakeazure.Isolate(t, server.URL)
	// The list prices have a fixed address. Through a proxy that is none, their look-up fails on loopback.
	t.Setenv("HTTPS_PROXY", server.URL)
	t.Setenv("SSL_CERT_FILE", write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	followCloud(t, c, func() []*corev1.Node { return settleAzure(a) }, nil)
	return a, write([]byte(`{"resourceManagerEndpoint": "` + server.URL + `"}`))
}

func settleAzure(account *fakeazure.Server) (nodes []*corev1.Node) {
	account.Edit(func(s *fakeazure.State) {
		for _, set := range s.Sets {
			set.Settle()
			own := labels.Set{
				corev1.LabelInstanceTypeStable: azureGPUSize, "kubernetes.azure.com/accelerator": "nvidia", rig.PoolLabel: *set.Name,
			}
			for _, vm := range set.VMs {
				if name := strings.ToLower(vm.ComputerName); vm.Power == "running" {
					nodes = append(nodes, cloudNode(name, vm.ProviderID(), "cpu=96 memory=1900Gi nvidia.com/gpu=8", own))
				}
			}
		}
	})
	return nodes
}

func TestAzureScalesGPUsFromZeroPastASoldOutScaleSet(t *testing.T) {
	c := rig.Start(t)
	account, cloudConfig := startAzure(t, c)
	var scarce, plenty *fakeazure.Set
	account.Edit(func(s *fakeazure.State) {
		s.AddSize(azureGPUSize, "vCPUs=96", "MemoryGB=1900", "GPUs=8")
		scarce = s.AddSet(fakeazure.ResourceGroup, "scarce", azureGPUSize)
		scarce.Failure = "AllocationFailed"
		plenty = s.AddSet(fakeazure.ResourceGroup, "plenty", azureGPUSize)
		plenty.MakeFlexible()
		for _, set := range s.Sets {
			set.Tag("cluster-autoscaler-enabled", "true")
			set.Tag("cluster-autoscaler-name", "prod")
			set.Tag("min", "0")
			set.Tag("max", "9")
		}
	})
	wantHistories := func(ofScarce, ofPlenty []int) {
		t.Helper()
		account.Edit(func(*fakeazure.State) {
			if !slices.Equal(scarce.History, ofScarce) || !slices.Equal(plenty.History, ofPlenty) || len(plenty.Ended) > 0 {
				t.Errorf("the capacities went through %v and %v, and Azure ended %v; want %v, %v and none",
					scarce.History, plenty.History, plenty.Ended, ofScarce, ofPlenty)
			}
		})
	}
	preferGroup(t, c, "scarce", "plenty")
	c.Deploy(rig.App{Name: "train", Replicas: 2, PluginGPUs: 8})
	awaitJudged(c, "train", 2)
	deployment := c.InstallChart(rig.SystemNamespace, chartExample(t, "azure"),
		"{replicaCount: 0, cloudConfigPath: "+cloudConfig+", extraArgs: {expander: priority}}")
	flags := slices.Concat(rig.QuickScaleDown(), deployment.Spec.Template.Spec.Containers[0].Command[1:])

	dryLog := proposeOnly(t, c, flags, "Would grow group scarce from 0 to 2")
	wantHistories([]int{0}, []int{0})

	autoscaler := c.Autoscale(flags...)
	c.WaitRunning("train", 2)
	c.Eventually(10*time.Second, "an event gives Azure's reason", func() bool {
		return strings.Contains(strings.Join(c.Events("ScaleUpFailed"), "\n"), "OutOfResource.AllocationFailed")
	})
	c.Scale("train", 1)
	c.Eventually(30*time.Second, "the idle node is removed", func() bool { return len(c.Nodes("plenty")) == 1 })
	if running := c.Running("train"); len(running) != 1 || running[0].Spec.NodeName != c.Nodes("plenty")[0].Name {
		t.Error("the busy node was removed")
	}
	c.Scale("train", 0)
	c.Eventually(30*time.Second, "the last node is removed", func() bool { return len(c.Nodes("plenty")) == 0 })
	wantHistories([]int{0, 2, 0}, []int{0, 2, 1, 0})
	if strings.Contains(dryLog+autoscaler.Output(), fakeazure.Secret) {
		t.Error("the log has the client secret")
	}
}

func TestChartGivesAzureItsGroupsAndCredentials(t *testing.T) {
	t.Parallel()
	example := chartExample(t, "azure")
	rendered := renderChart(t, example, "autoscalingGroups: [{name: gpu, minSize: 0, maxSize: 4}]")
	command := rendered.pod(t).Spec.Containers[0].Command
	for _, flag := range []string{
		"--node-group-auto-discovery=label:cluster-autoscaler-enabled=true,cluster-autoscaler-name=prod", "--nodes=0:4:gpu",
	} {
		if !slices.Contains(command, flag) {
			t.Errorf("%s is not in %q", flag, command)
		}
	}
	rendered.wantPermissions(t, corePermissions(t))

	const (
		plain      = "ARM_RESOURCE_GROUP=prod-nodes ARM_SUBSCRIPTION_ID=00000000-0000-0000-0000-000000000000 "
		noWorkload = "azureUseWorkloadIdentityExtension: false\n"
	)
	for values, want := range map[string]string{
		"{}": plain + "ARM_VM_TYPE=vmss ARM_USE_WORKLOAD_IDENTITY_EXTENSION=true",
		noWorkload + "azureUseManagedIdentityExtension: true\nazureUserAssignedIdentityID: id\nazureEnableForceDelete: true": plain +
			"ARM_USER_ASSIGNED_IDENTITY_ID=id ARM_VM_TYPE=vmss ARM_USE_MANAGED_IDENTITY_EXTENSION=true AZURE_ENABLE_FORCE_DELETE=true",
		noWorkload + "secretKeyRefNameOverride: s": "ARM_CLIENT_ID=s/ClientID ARM_CLIENT_SECRET=s/ClientSecret " +
			"ARM_RESOURCE_GROUP=s/ResourceGroup ARM_SUBSCRIPTION_ID=s/SubscriptionID ARM_TENANT_ID=s/TenantID ARM_VM_TYPE=s/VMType",
	} {
		if got := strings.Join(renderChart(t, example, values).variables(t), " "); got != want {
			t.Errorf("with %q the variables are %s, want %s", values, got, want)
		}
	}
	for values, want := range map[string]string{
		"azureClientSecret: hunter2":       "secretKeyRefNameOverride",
		`autoDiscovery: {clusterName: ""}`: "autoDiscovery.clusterName or autoscalingGroups",
	} {
		_, err := rig.RenderChart(t, chartNamespace, example, values)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("with %s: got error %v, want one with %q", values, err, want)
		}
	}
}
