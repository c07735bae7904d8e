//go:build e2e

package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

var stackTrace = regexp.MustCompile(`(?m)^panic: |^goroutine \d+ .*\[|\.go:\d+ \+0x`)

func TestProcessRefusesBadFlags(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ name, flag, cause string }{
		{"unknown flag", "--scan-intervall=1s", "scan-intervall"},
		{"malformed value", "--scan-interval=soon", "scan-interval"},
		{"unknown provider", "--cloud-provider=nimbus", "nimbus"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			kubeconfig, _ := rig.UnreachableKubeconfig(t)
			wantRefusal(t, rig.Launch(t, kubeconfig, tc.flag), tc.cause)
		})
	}
}

func TestProcessNamesAnUnreachableAPIServer(t *testing.T) {
	t.Parallel()
	kubeconfig, address := rig.UnreachableKubeconfig(t)
	wantRefusal(t, rig.Launch(t, kubeconfig), address)
}

func TestProcessNamesAMissingCRD(t *testing.T) {
	t.Parallel()
	wantRefusal(t, rig.Launch(t, rig.StartBare(t).AutoscalerKubeconfig), "nodepool")
}

// wantRefusal expects a failure whose last line, the one that an operator sees first, names the cause.
func wantRefusal(t *testing.T, a *rig.Autoscaler, cause string) {
	t.Helper()
	if code := a.Wait(time.Minute); code <= 0 {
		t.Errorf("exit code %d, want a positive one", code)
	}
	if last := a.Tail(1); !strings.Contains(strings.ToLower(last), cause) {
		t.Errorf("the last line does not name %q: %s", cause, last)
	}
	if stackTrace.MatchString(a.Output()) {
		t.Error("the output has a stack trace")
	}
}

// The evicted pod takes ten minutes to stop, and the autoscaler has 30 seconds, Kubernetes' default grace period.
func TestProcessUndoesADrainOnSIGTERM(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "cpu", Max: 5, Nodes: 1})
	c.Deploy(rig.App{Name: "slow", Replicas: 1, Edit: func(p *corev1.PodTemplateSpec) {
		metav1.SetMetaDataAnnotation(&p.ObjectMeta, rig.SlowToStop, "true")
		p.Spec.TerminationGracePeriodSeconds = new(int64(600))
	}})
	c.WaitRunning("slow", 1)
	c.AddPool(rig.Pool{Name: "spare", Min: 1, Max: 1, Nodes: 1})
	a := c.Autoscale(rig.QuickScaleDown("--leader-elect=true")...)
	c.Eventually(30*time.Second, "the pod is being evicted from a tainted, cordoned node", func() bool {
		evicted := slices.ContainsFunc(c.Pods("slow"), func(p corev1.Pod) bool { return p.DeletionTimestamp != nil })
		return evicted && slices.ContainsFunc(c.Nodes("cpu"), func(n corev1.Node) bool {
			return rig.HasTaint(&n, rig.ToBeDeleted) && n.Spec.Unschedulable
		})
	})
	if c.Leader() == "" {
		t.Fatal("nobody holds the lease")
	}

	a.Stop(30 * time.Second)

	for _, node := range c.Nodes("cpu") {
		if rig.HasTaint(&node, rig.ToBeDeleted) {
			t.Errorf("node %s keeps the deletion taint", node.Name)
		}
		if node.Spec.Unschedulable {
			t.Errorf("node %s stays cordoned", node.Name)
		}
	}
	if target := c.Target("cpu"); target != 1 {
		t.Errorf("the target is %d though the drain did not finish, want 1", target)
	}
	if c.Status() == "" {
		t.Error("the status ConfigMap is gone")
	}
	if leader := c.Leader(); leader != "" {
		t.Errorf("%s still holds the lease", leader)
	}
}
