package rig

import (
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

// Autoscaler is the binary under test, running.
type Autoscaler struct {
	*process
	URL       string // of its HTTP endpoints
	StatusURL string // of its status page
}

// QuickScaleDown returns flags that shorten scale-down's timers from minutes to seconds, followed by more.
func QuickScaleDown(more ...string) []string {
	return append([]string{
		"--scale-down-unneeded-time=3s", "--scale-down-unready-time=3s", "--scale-down-delay-after-add=0s",
		"--scale-down-delay-after-failure=2s", "--unremovable-node-recheck-timeout=2s", "--node-delete-delay-after-taint=1s",
	}, more...)
}

// Autoscale launches the autoscaler on this cluster and waits for its first loop.
func (c *Cluster) Autoscale(flags ...string) *Autoscaler {
	c.t.Helper()
	a := Launch(c.t, c.AutoscalerKubeconfig, flags...)
	c.Eventually(time.Minute, "the autoscaler finishes a loop", func() bool { return a.Exited() || a.Loops() > 0 })
	if a.Exited() {
		c.t.Fatalf("the autoscaler exited as it started: %v", a.cmd.ProcessState)
	}
	return a
}

// Launch starts $AUTOSCALER with a one-second loop, and does not wait. Later flags win.
func Launch(t T, kubeconfig string, flags ...string) *Autoscaler {
	t.Helper()
	binary := os.Getenv("AUTOSCALER")
	if binary == "" {
		t.Fatalf("set AUTOSCALER to the binary under test, or use make")
	}
	status := reserveAddress(t)
	a := LaunchBinary(t, binary, kubeconfig, append([]string{"--status-address=" + status}, flags...)...)
	a.StatusURL = "http://" + status + "/"
	return a
}

// LaunchBinary is Launch for any autoscaler: it passes only flags that upstream's has too.
func LaunchBinary(t T, binary, kubeconfig string, flags ...string) *Autoscaler {
	t.Helper()
	address := reserveAddress(t)
	args := append([]string{
		"--cloud-provider=coreweave", "--kubeconfig=" + kubeconfig, "--address=" + address,
		"--leader-elect=false", "--scan-interval=1s", "--kube-client-qps=100", "--kube-client-burst=200", "--v=1",
	}, flags...)
	a := &Autoscaler{process: spawn(t, binary, args...), URL: "http://" + address}
	t.Cleanup(func() {
		if _, rest, found := strings.Cut(a.Output(), "A panic was contained"); found {
			t.Errorf("a panic was contained%.3000s", rest)
		}
		if t.Failed() {
			t.Logf("the autoscaler's last lines:\n%s", a.Tail(40))
		}
	})
	return a
}

// Get returns the status and body of one of the autoscaler's HTTP endpoints. The status is 0 if it gave no answer.
func (a *Autoscaler) Get(path string) (status int, body string) {
	a.t.Helper()
	request, err := http.NewRequestWithContext(a.t.Context(), http.MethodGet, a.URL+path, http.NoBody)
	must(a.t, err)
	reply, err := (&http.Client{Timeout: 30 * time.Second}).Do(request)
	if err != nil {
		return 0, ""
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		return 0, ""
	}
	return reply.StatusCode, string(text)
}

// Metrics returns every sample by its series, without the cluster_autoscaler_ prefix.
func (a *Autoscaler) Metrics() map[string]float64 {
	a.t.Helper()
	_, text := a.Get("/metrics")
	samples := map[string]float64{}
	for line := range strings.Lines(text) {
		if line, ok := strings.CutPrefix(strings.TrimSpace(line), "cluster_autoscaler_"); ok {
			cut := strings.LastIndexByte(line, ' ')
			value, err := strconv.ParseFloat(line[cut+1:], 64)
			must(a.t, err)
			samples[line[:cut]] = value
		}
	}
	return samples
}

// Loops returns how many loops have finished.
func (a *Autoscaler) Loops() int {
	a.t.Helper()
	return int(a.Metrics()[`function_duration_seconds_count{function="main"}`])
}
