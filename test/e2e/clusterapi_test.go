//go:build e2e

package e2e

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const clusterAPIMaxSize = rig.ClusterAPIGroup + "/cluster-api-autoscaler-node-group-max-size"

// machineGroup returns a group of up to 9 nodes, with capacity annotations given by their short names.
func machineGroup(kind, name string, capacity map[string]string) rig.MachineGroup {
	g := rig.MachineGroup{Kind: kind, Name: name, Annotations: map[string]string{clusterAPIMaxSize: "9"}}
	all := map[string]string{"labels": rig.PoolLabel + "=" + name}
	maps.Copy(all, capacity)
	for key, value := range all {
		g.Annotations["capacity.cluster-autoscaler.kubernetes.io/"+key] = value
	}
	return g
}

// wantOneRoundTrip allows the nodes to leave together or one by one.
func wantOneRoundTrip(t *testing.T, group string, replicas []int) {
	t.Helper()
	if !slices.Equal(replicas, []int{0, 2, 0}) && !slices.Equal(replicas, []int{0, 2, 1, 0}) {
		t.Errorf("the replicas of %s went through %v, want none, two and none", group, replicas)
	}
}

// The binary gets the chart's arguments and its service account's token.
func TestClusterAPIScalesDevicesFromZeroAndBack(t *testing.T) {
	c := start(t)
	api := c.InstallClusterAPI(c)
	gpu := machineGroup("MachineDeployment", "gpu", map[string]string{"gpu-count": "8", "dra-driver": rig.Driver})
	gpu.Devices = 8
	gpu.DriverLag = 2 * driverLag
	history := api.AddGroup(gpu)
	bad := machineGroup("MachineDeployment", "bad", nil)
	bad.Annotations[clusterAPIMaxSize] = "nine"
	api.AddGroup(bad)
	deployment := c.InstallChart(chartNamespace, `
cloudProvider: clusterapi
autoDiscovery: {clusterName: prod, namespace: kube-system}
nodeSelector: {runs: nowhere}
rbac: {additionalRules: [{apiGroups: [infrastructure.cluster.x-k8s.io], resources: [rigmachinetemplates], verbs: [list, watch]}]}
`)
	flags := rig.QuickScaleDown(deployment.Spec.Template.Spec.Containers[0].Command[1:]...)
	hasNodes := func(n int) func() bool { return func() bool { return len(c.Nodes("gpu")) == n } }

	// Nothing has been learned from a node yet, so the claim asks for no more than the annotations declare.
	c.AddClaimTemplate("train", rig.ClaimFrom(rig.Driver, 8))
	c.Deploy(rig.App{Name: "train", Replicas: 2, Devices: 8})
	c.Eventually(30*time.Second, "both pods wait", func() bool { return bothUnschedulable(c, "train") })
	proposeOnly(t, c, flags, "Would grow group gpu from 0 to 2")
	if got := history(); !slices.Equal(got, []int{0}) {
		t.Errorf("in the dry run the replicas went through %v", got)
	}
	first := c.Autoscale(flags...)
	c.Eventually(30*time.Second, "two nodes register", hasNodes(2))
	first.Kill()
	second := c.Autoscale(flags...)
	if running := c.Running("train"); len(running) > 0 {
		t.Fatal("the driver was not late: pods ran before the restart")
	}
	c.WaitRunning("train", 2)
	c.Scale("train", 0)
	c.Eventually(45*time.Second, "the idle nodes are removed", hasNodes(0))
	wantOneRoundTrip(t, "gpu", history())

	// This claim picks devices by an attribute that only real nodes have shown.
	before := len(history())
	second.Stop(30 * time.Second)
	c.Deploy(rig.App{Name: "tune", Replicas: 1, Devices: 8})
	third := c.Autoscale(flags...)
	c.Eventually(30*time.Second, "a node is ordered on what was learned", hasNodes(1))
	if got := history()[before:]; !slices.Equal(got, []int{1}) {
		t.Errorf("the replicas went on through %v, want 1", got)
	}
	log := first.Output() + second.Output() + third.Output()
	leftOut := regexp.MustCompile(`"The group is left out" .*group="MachineDeployment/kube-system/bad"`)
	if !leftOut.MatchString(log) || strings.Contains(log, "is forbidden") {
		t.Errorf("the log must name the bad group and no missing permission:\n%s", log)
	}
}

func bothUnschedulable(c *rig.Cluster, app string) bool {
	pods := c.Pods(app)
	return len(pods) == 2 && len(pods[0].Status.Conditions) > 0 && len(pods[1].Status.Conditions) > 0
}

func TestClusterAPIScalesEveryKindFromAnotherCluster(t *testing.T) {
	c := start(t)
	management := rig.StartBare(t)
	api := management.InstallClusterAPI(c)
	api.GrantWithoutPatch()
	histories := map[string]func() []int{}
	for _, kind := range []string{"MachineDeployment", "MachineSet", "MachinePool"} {
		name := strings.ToLower(kind)
		g := machineGroup(kind, name, map[string]string{"cpu": "64", "memory": "500Gi"})
		g.Annotations["cluster-autoscaler.kubernetes.io/honors-delete-machine"] = "true"
		histories[name] = api.AddGroup(g)
		c.Deploy(rig.App{Name: name, Replicas: 2, CPU: "40", Pool: name})
		c.Eventually(30*time.Second, "both pods wait", func() bool { return bothUnschedulable(c, name) })
	}
	a := c.Autoscale(rig.QuickScaleDown("--cloud-provider=clusterapi", "--cloud-config="+management.AutoscalerKubeconfig,
		"--node-group-auto-discovery=clusterapi:namespace="+rig.SystemNamespace)...)
	for name := range histories {
		c.WaitRunning(name, 2)
		c.Scale(name, 0)
	}
	for name, history := range histories {
		c.Eventually(45*time.Second, "the idle nodes of "+name+" are removed", func() bool { return len(c.Nodes(name)) == 0 })
		wantOneRoundTrip(t, name, history())
	}
	if !strings.Contains(a.Output(), "rigmachinetemplates.infrastructure.cluster.x-k8s.io is forbidden") {
		t.Error("the log does not name the missing permission on infrastructure templates")
	}
}
