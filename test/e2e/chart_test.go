//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const (
	chartNamespace = "autoscaling"
	onCoreWeave    = "cloudProvider: coreweave"
)

func chartExample(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(rig.Chart, "examples", name+".yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// The binary gets the Deployment's arguments and its service account's token, and nothing of the rig's own role.
func TestChartScalesUpAndDrainsUnderItsOwnRBAC(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{
		Name:    "system",
		Machine: rig.CPU96,
		Min:     1,
		Max:     1,
		Nodes:   1,
		Taints:  []corev1.Taint{{Key: "system", Effect: corev1.TaintEffectNoSchedule}},
	})
	c.AddPool(rig.Pool{Name: "cpu", Max: 20, Nodes: 2})
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Devices: 8, Boot: time.Second})
	c.Deploy(rig.App{Name: "web", Replicas: 4, CPU: "8", Pool: "cpu"})
	c.WaitRunning("web", 4)
	if _, err := c.Kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: chartNamespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	deployment := c.InstallChart(chartNamespace, onCoreWeave, `
nodeSelector: {compute.coreweave.com/node-pool: system}
tolerations: [{key: system}]
extraArgs:
  status-config-map-name: state
  leader-elect-resource-name: leader
  expander: priority
expanderPriorities: {10: [".*"]}
templateOverrides:
  gpu:
    devices: [{driver: gpu.example.com, count: 8, attributes: {model: h100}}]
`)
	c.Eventually(30*time.Second, "the restricted namespace admits the chart's pod", func() bool {
		pods, err := c.Kube.CoreV1().Pods(chartNamespace).List(t.Context(), metav1.ListOptions{})
		return err == nil && len(pods.Items) == 1
	})
	arguments := deployment.Spec.Template.Spec.Containers[0].Command[1:]
	a := c.Autoscale(slices.Concat(rig.QuickScaleDown("--leader-elect=true"), arguments)...)

	c.Deploy(rig.App{Name: "train", Replicas: 2, Devices: 8})
	c.WaitRunning("train", 2)
	c.WantHistory("gpu", 0, 2)
	c.Eventually(45*time.Second, "one CPU node is drained", func() bool { return len(c.Nodes("cpu")) == 1 })
	c.WaitRunning("web", 4)
	if a.Metrics()[`evicted_pods_total{eviction_result="succeeded"}`] == 0 {
		t.Error("no pod was evicted")
	}
	c.Eventually(10*time.Second, "events are sent", func() bool { return len(c.Events("TriggeredScaleUp")) > 0 })
	if complaints := c.Events("PriorityConfigMapInvalid"); len(complaints) > 0 {
		t.Errorf("the priorities were not read: %q", complaints)
	}
	a.Stop(30 * time.Second)

	for _, name := range []string{"state", rig.TemplatesConfigMap} {
		if _, err := c.Kube.CoreV1().ConfigMaps(chartNamespace).Get(t.Context(), name, metav1.GetOptions{}); err != nil {
			t.Error(err)
		}
	}
	if _, err := c.Kube.CoordinationV1().Leases(chartNamespace).Get(t.Context(), "leader", metav1.GetOptions{}); err != nil {
		t.Error(err)
	}
	for _, line := range regexp.MustCompile(`.*(is forbidden|missingPermissions|missing required).*`).FindAllString(a.Output(), 5) {
		t.Errorf("the chart's roles fall short: %s", line)
	}
}

// One release goes through every provider and most values, so the API server judges each as an upgrade.
func TestChartAppliesForEveryProvider(t *testing.T) {
	t.Parallel()
	c := rig.StartBare(t)
	const extras = `
replicaCount: 2
image: {repository: example.com/ca, tag: 1234567, pullSecrets: [pull]}
additionalLabels: {team: "7"}
podLabels: {app.kubernetes.io/name: other}
podDisruptionBudget: {minAvailable: 1}
extraArgs: {expander: "priority,least-waste"}
expanderPriorities: {10: [".*"]}
extraEnv: {MASTER_PORT: 6443}
extraEnvSecrets: {TOKEN: {name: secret}}
extraEnvConfigMaps: {REGION: {name: settings, key: region}}
envFromSecret: secret
extraVolumeSecrets: {certificates: {mountPath: /certificates}}
rbac: {additionalRules: [{apiGroups: [""], resources: [podtemplates], verbs: [list]}]}
grafanaDashboard: {enabled: true}
`
	for _, provider := range []string{"coreweave", "verdacloud", "externalgrpc", "aws", "azure", "gce", "hetzner", "kwok", "oci"} {
		container := c.InstallChart(chartNamespace, chartExample(t, provider), extras).Spec.Template.Spec.Containers[0]
		if !slices.Contains(container.Command, "--cloud-provider="+provider) || container.Image != "example.com/ca:1234567" {
			t.Errorf("%s: the container runs %v from %s", provider, container.Command, container.Image)
		}
	}
	// The example is for a management cluster, which gets none of the core's roles.
	c.InstallChart(chartNamespace, extras, "{cloudProvider: clusterapi, autoDiscovery: {namespace: default}}")
}
