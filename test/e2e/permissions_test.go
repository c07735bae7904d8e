//go:build e2e

package e2e

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// Without a view of the disruption budgets, not even an empty node may go.
func TestPermissionsMissingRequiredOneIsNamed(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "cpu", Min: 1, Max: 5, Nodes: 2})
	c.Revoke("policy", "poddisruptionbudgets", "list")
	a := rig.Launch(t, c.AutoscalerKubeconfig, rig.QuickScaleDown()...)

	named := regexp.MustCompile(`\blist\b.*poddisruptionbudgets|poddisruptionbudgets.*\blist\b`)
	c.Eventually(10*time.Second, "the log names the permission", func() bool { return named.MatchString(a.Output()) })
	unhealthy := func() bool {
		code, _ := a.Get("/health-check")
		return code == http.StatusInternalServerError
	}
	c.Eventually(5*time.Second, "/health-check answers 500", unhealthy)
	c.Holds(8*time.Second, "it stays unhealthy and removes nothing", func() bool { return unhealthy() && c.Target("cpu") == 2 })
}

// Older releases of upstream's chart grant nothing in resource.k8s.io.
func TestPermissionsDRAIsOptional(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "cpu", Max: 20, Nodes: 1, Boot: time.Second})
	c.Revoke("resource.k8s.io", "resourceslices deviceclasses resourceclaims", "get list watch")
	a := c.Autoscale()
	c.Deploy(rig.App{Name: "web", Replicas: 3, CPU: "40"})
	c.WaitRunning("web", 3)
	c.WantHistory("cpu", 1, 3)
	if code, body := a.Get("/health-check"); code != http.StatusOK {
		t.Errorf("/health-check answered %d: %s", code, body)
	}
}

// Several of upstream's example roles lack volumeattachments, and its chart's lacks two grants of the buffer controller.
func TestPermissionsThatUpstreamsRolesLackAreOptional(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "cpu", Max: 20, Nodes: 1, Boot: time.Second})
	c.Revoke("storage.k8s.io", "volumeattachments", "get list watch")
	c.InstallCRD("CapacityBuffer")
	a := c.Autoscale(rig.QuickScaleDown("--capacity-buffer-controller-enabled", "--capacity-buffer-pod-injection-enabled")...)
	c.Deploy(rig.App{Name: "web", Replicas: 2, CPU: "40"})
	c.WaitRunning("web", 2)
	c.AddPodTemplate(rig.App{Name: "large", CPU: "40"})
	c.Create("CapacityBuffer", "spare", "{podTemplateRef: {name: large}, replicas: 1}").Await("Provisioning", "True")
	c.Eventually(30*time.Second, "the buffer gets its node", func() bool { return len(c.Nodes("cpu")) == 3 })
	c.Scale("web", 0)
	c.Eventually(time.Minute, "only the buffer's node stays", func() bool { return len(c.Nodes("cpu")) == 1 })
	c.WantPeak("cpu", 3)
	if code, body := a.Get("/health-check"); code != http.StatusOK {
		t.Errorf("/health-check answered %d: %s", code, body)
	}
	for text, want := range map[string]int{"list volumeattachments": 1, "list resourcequotas": 1, "create pods": 1, "is forbidden": 0} {
		if got := strings.Count(a.Output(), text); got != want {
			t.Errorf("the log has %q %d times, want %d", text, got, want)
		}
	}
}
