//go:build e2e

package e2e

import (
	"encoding/json"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// awaitAnswer waits until an explanation has all the parts, whatever the widths of its columns.
func awaitAnswer(t *testing.T, a *rig.Autoscaler, question string, parts ...string) {
	t.Helper()
	var answer string
	if !rig.Poll(t.Context(), 30*time.Second, func() bool {
		answer = a.Ask(strings.Fields("explain " + question)...)
		flat := strings.Join(strings.Fields(answer), " ")
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(flat, part) })
	}) {
		t.Fatalf("explain %s lacks some of %q:\n%s", question, parts, answer)
	}
}

func awaitJudged(c *rig.Cluster, app string, pods int) {
	c.Eventually(30*time.Second, "the scheduler judges the pods of "+app, func() bool {
		return len(slices.DeleteFunc(c.Pods(app), func(p corev1.Pod) bool { return len(p.Status.Conditions) == 0 })) == pods
	})
}

func TestExplainNamesEachCause(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "floor", Machine: rig.CPU96, Min: 1, Max: 5, Nodes: 1})
	c.AddPool(rig.Pool{Name: "cpu", Max: 2, Nodes: 2})
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}})
	c.Deploy(rig.App{Name: "budgeted", Replicas: 1, Edit: func(p *corev1.PodTemplateSpec) { p.Spec.NodeName = "cpu-0" }})
	c.Deploy(rig.App{Name: "scratch", Replicas: 1, Edit: func(p *corev1.PodTemplateSpec) {
		p.Spec.NodeName = "cpu-1"
		p.Spec.Volumes = []corev1.Volume{{Name: "checkpoints", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	}})
	if _, err := c.Kube.PolicyV1().PodDisruptionBudgets(rig.Namespace).Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "keep-one"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: rig.Selector("budgeted")},
	}, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	c.Deploy(rig.App{Name: "huge", Replicas: 1, CPU: "100"})
	c.WaitRunning("budgeted", 1)
	c.WaitRunning("scratch", 1)
	awaitJudged(c, "huge", 1)
	a := c.Autoscale(rig.QuickScaleDown()...)

	huge := "pod default/" + c.Pods("huge")[0].Name
	awaitAnswer(t, a, huge, "State: Refused", "floor Insufficient cpu", "cpu max node group size reached (2)",
		"gpu node(s) had untolerated taint")
	awaitAnswer(t, a, "node cpu-0", "pod default/"+c.Pods("budgeted")[0].Name, "PodDisruptionBudget keep-one")
	awaitAnswer(t, a, "node cpu-1", "pod default/"+c.Pods("scratch")[0].Name, "local storage in volume checkpoints")
	awaitAnswer(t, a, "node floor-0", "group floor has a minimum size of 1")
	awaitAnswer(t, a, "group gpu", "resource nvidia.com/gpu 8 provider", `taint gpu:NoSchedule "" provider`)
	awaitAnswer(t, a, huge+" -o json", `"state": "Refused"`, `"reasons": [ "Insufficient cpu" ]`)
	awaitAnswer(t, a, "node/cpu-0 -o yaml", "fate: Stays", "group: cpu")
}

func TestStatusAddressThatIsTaken(t *testing.T) {
	c := start(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	a := rig.Launch(t, c.AutoscalerKubeconfig, "--status-address="+taken.Addr().String())
	if code := a.Wait(20 * time.Second); code != 1 || !strings.Contains(a.Output(), "listening on --status-address") {
		t.Errorf("exit code %d after:\n%s", code, a.Output())
	}
}

// The dry run gets the chart's arguments and service account. The autoscaler in charge starts late, so that each
// proposal is planned in many loops.
func TestDryRunWritesNothing(t *testing.T) {
	c := start(t)
	inCharge := c.AutoscalerKubeconfig
	c.AddPool(rig.Pool{Name: "system", Min: 1, Max: 1, Nodes: 1})
	c.AddPool(rig.Pool{Name: "cpu", Max: 20, Nodes: 1})
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Nodes: 1, Devices: 8, Boot: time.Second})
	c.Deploy(rig.App{Name: "train", Replicas: 3, Devices: 8})
	awaitJudged(c, "train", 3)
	deployment := c.InstallChart(rig.SystemNamespace, onCoreWeave, chartExample(t, "dry-run"), "replicaCount: 0")
	dry := c.Autoscale(slices.Concat(rig.QuickScaleDown("--leader-elect=true"), deployment.Spec.Template.Spec.Containers[0].Command[1:])...)
	proposals := []string{"Would grow group gpu from 1 to 3 for 2 pods", "Would remove node cpu-0, which is empty"}
	awaitAnswer(t, dry, "status", append(proposals, "Dry run", "gpu 1, planned 3")...)
	loops := dry.Loops()
	c.Eventually(30*time.Second, "more loops pass", func() bool { return dry.Loops() > loops+5 })
	c.WantHistory("gpu", 1)
	c.WantHistory("cpu", 1)

	c.AutoscalerKubeconfig = inCharge
	c.Autoscale(rig.QuickScaleDown("--leader-elect=true")...)
	c.WaitRunning("train", 3)
	c.Eventually(30*time.Second, "the empty node goes", func() bool { return len(c.Nodes("cpu")) == 0 })
	awaitAnswer(t, dry, "decisions", "target of group gpu went from 1 to 3, as planned", "Node cpu-0 is really being removed, as planned")
	dry.Stop(30 * time.Second)

	for _, proposal := range proposals {
		if n := strings.Count(dry.Output(), proposal); n != 1 {
			t.Errorf("%q was logged %d times", proposal, n)
		}
	}
	for _, line := range regexp.MustCompile(`(?m)^.*(is forbidden|missingPermissions|missing required|a dry run sends no).*`).FindAllString(dry.Output(), 5) {
		t.Errorf("the dry run was refused: %s", line)
	}
	requests := c.Audit()
	if verbs := slices.Sorted(maps.Keys(requests)); !slices.Equal(verbs, []string{"get", "list", "watch"}) {
		maps.DeleteFunc(requests, func(verb string, _ []string) bool { return verb == "get" || verb == "list" || verb == "watch" })
		t.Errorf("the audit log has the verbs %q, with %q", verbs, requests)
	}
}

func TestDryRunNamesAMissingPermission(t *testing.T) {
	c := start(t)
	c.Revoke("policy", "poddisruptionbudgets", "watch")
	c.Revoke("", "pods/eviction", "create")
	a := rig.Launch(t, c.AutoscalerKubeconfig, "--dry-run")
	c.Eventually(20*time.Second, "the health check names the permission, and no other", func() bool {
		_, body := a.Get("/health-check")
		return strings.HasSuffix(body, "missing required permissions: watch poddisruptionbudgets.policy\n")
	})
}

func plannedTargets(t *testing.T, input string) map[string]int {
	t.Helper()
	var forecast struct {
		Groups []struct {
			Name string
			To   int
		}
	}
	if err := json.Unmarshal([]byte(rig.Command(t, input, "plan", "-f", "-", "-o", "json")), &forecast); err != nil {
		t.Fatal(err)
	}
	targets := map[string]int{}
	for _, group := range forecast.Groups {
		targets[group.Name] = group.To
	}
	return targets
}

func TestPlanGivesTheOrdersOfTheLiveLoop(t *testing.T) {
	c := start(t)
	// Two pods can reach a new node before the DaemonSet's does. Another node then stays empty, which no plan foresees.
	keep := func(_ int, node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, "cluster-autoscaler.kubernetes.io/scale-down-disabled", "true")
	}
	c.AddPool(rig.Pool{Name: "cpu", Max: 20, Nodes: 1, Edit: keep})
	c.AddPool(rig.Pool{Name: "big", Machine: rig.CPU96, Max: 20, Edit: keep})
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Nodes: 1, Devices: 8})
	c.AddPool(rig.Pool{
		Name:   "idle",
		Min:    1,
		Max:    20,
		Nodes:  3,
		Taints: []corev1.Taint{{Key: "idle", Effect: corev1.TaintEffectNoSchedule}},
	})
	c.DeployDaemon(rig.App{Name: "agent", CPU: "6"}, nil)
	c.WaitRunning("agent", 2)
	const secret = "hunter2"
	c.Deploy(rig.App{Name: "train", Replicas: 5, Devices: 4, Edit: func(p *corev1.PodTemplateSpec) {
		p.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "TOKEN", Value: secret}}
		p.Spec.Containers[0].Args = []string{"--token=" + secret}
	}})
	c.Deploy(rig.App{Name: "web", Replicas: 4, CPU: "30", Pool: "cpu"})
	awaitJudged(c, "train", 5)
	awaitJudged(c, "web", 4)
	c.WaitRunning("train", 2)

	const manifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: batch}
spec:
  replicas: 3
  selector: {matchLabels: {app: batch}}
  template:
    metadata: {labels: {app: batch}}
    spec:
      nodeSelector: {compute.coreweave.com/node-pool: big}
      containers: [{name: main, image: example.com/batch, resources: {limits: {cpu: 46}}}]
`
	planned := map[string]map[string]int{"a dump and a manifest": plannedTargets(t, c.Dump()+"---"+manifest)}
	var batch appsv1.Deployment
	err := yaml.Unmarshal([]byte(manifest), &batch)
	if err == nil {
		_, err = c.Kube.AppsV1().Deployments(rig.Namespace).Create(t.Context(), &batch, metav1.CreateOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
	awaitJudged(c, "batch", 3)
	planned["a dump"] = plannedTargets(t, c.Dump())
	snapshot := c.Autoscale("--dry-run").Ask("snapshot")
	planned["a snapshot"] = plannedTargets(t, snapshot)
	if strings.Contains(snapshot, secret) {
		t.Error("the snapshot holds a pod's secret")
	}

	c.Autoscale(rig.QuickScaleDown()...)
	for app, pods := range map[string]int{"train": 5, "web": 4, "batch": 3} {
		c.WaitRunning(app, pods)
	}
	c.Eventually(30*time.Second, "the idle nodes go", func() bool { return len(c.Nodes("idle")) == 1 })
	// Without the DaemonSet's share, two pods of web or batch would fit a node.
	c.WantHistory("cpu", 1, 4)
	c.WantHistory("big", 0, 3)
	c.WantHistory("gpu", 1, 3)
	live := map[string]int{"cpu": c.Target("cpu"), "big": c.Target("big"), "gpu": c.Target("gpu"), "idle": c.Target("idle")}
	for input, targets := range planned {
		if diff := cmp.Diff(live, targets); diff != "" {
			t.Errorf("targets from %s (-live +planned):\n%s", input, diff)
		}
	}
}
