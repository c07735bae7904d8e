//go:build e2e

package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"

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
