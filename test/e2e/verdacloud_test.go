//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/fakeverda"
	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const verdaConfig = `{
  "image": {"gpu": "gpu-image"}, "sshKeyIDs": ["11111111-1111-4111-8111-111111111111"],
  "availableLocations": ["FIN-03", "FIN-01"], "startupScript": %q, "debug": true, "labels": ["work=train"],
  "groups": {"train": {"billingConfig": {"contract": "SPOT"}, "keepAdditionalVolumes": false,
    "additionalVolumes": [{"name": "scratch", "size": 500, "type": "NVMe"}]}}
}`

// startVerda serves a fake Verda whose VMs join the cluster and publish their devices late.
// It returns the autoscaler's flags, and sets the environment that keeps it on loopback.
func startVerda(t *testing.T, c *rig.Cluster) (*fakeverda.Server, []string) {
	nodes, ctx := c.Kube.CoreV1().Nodes(), context.WithoutCancel(t.Context())
	verda := fakeverda.New(fakeverda.Cluster{
		Join: func(node *corev1.Node) {
			node, err := nodes.Create(ctx, node, metav1.CreateOptions{})
			if err != nil {
				t.Errorf("registering a VM: %v", err)
				return
			}
			publishLate(c, node)
		},
		Leave: func(name string) {
			if err := nodes.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
				t.Errorf("removing the Node of a VM: %v", err)
			}
		},
	})
	t.Cleanup(verda.Close)
	server := httptest.NewServer(verda)
	t.Cleanup(server.Close)
	t.Setenv("VERDA_BASE_URL", server.URL+"/v1")
	t.Setenv("VERDA_CLIENT_ID", fakeverda.ClientID)
	t.Setenv("VERDA_CLIENT_SECRET", fakeverda.ClientSecret)
	t.Setenv("JOIN_TOKEN", fakeverda.JoinToken)

	path := filepath.Join(t.TempDir(), "verda.json")
	script := base64.StdEncoding.EncodeToString([]byte(fakeverda.AssignmentScript))
	if err := os.WriteFile(path, fmt.Appendf(nil, verdaConfig, script), 0o600); err != nil {
		t.Fatal(err)
	}
	return verda, rig.QuickScaleDown("--cloud-provider=verdacloud", "--cloud-config="+path, "--v=10", "--expander=price",
		"--nodes=0:9:"+fakeverda.H100x+":dearer", "--nodes=0:9:"+fakeverda.H100x+":train")
}

// This case sets the environment, so it cannot run beside the others.
func TestVerdaScalesFromZeroAndBack(t *testing.T) {
	c := rig.Start(t)
	c.NeedDRA()
	verda, flags := startVerda(t, c)
	verda.Set(func(s *fakeverda.Switches) {
		s.BootTime = 2 * time.Second
		s.DeleteTime = time.Second
		s.ListLag = time.Second
		s.ReadScriptAtBoot = true
		s.SoldOut = []fakeverda.Offer{{Location: "FIN-03", Spot: true}}
	})
	wantOrdered := func(want int) {
		t.Helper()
		if got := len(verda.Instances()); got != want {
			t.Fatalf("%d VMs were ordered in all, want %d", got, want)
		}
	}
	waitForZero := func() {
		t.Helper()
		if !rig.Poll(t.Context(), time.Minute, func() bool { return len(verda.Leftovers()) == 0 }) {
			t.Fatalf("left at Verda: %q", verda.Leftovers())
		}
	}

	// A pod without a claim brings the first node, from which the group's devices are learned.
	c.Deploy(rig.App{Name: "warm", Replicas: 1, Edit: func(p *corev1.PodTemplateSpec) {
		p.Spec.NodeSelector = map[string]string{"work": "train"}
	}})
	proposeOnly(t, c, flags, "Would grow group train from 0 to 1")
	for endpoint := range verda.Calls() {
		if !strings.HasPrefix(endpoint, "GET ") && endpoint != "POST /oauth2/token" {
			t.Errorf("the dry run called %s", endpoint)
		}
	}
	first := c.Autoscale(flags...)
	c.WaitRunning("warm", 1)
	c.Eventually(30*time.Second, "the devices are stored", func() bool {
		return strings.Contains(c.StoredTemplates(rig.StatusConfigMap), rig.Driver)
	})
	c.Scale("warm", 0)
	waitForZero()
	wantOrdered(1)
	first.Stop(20 * time.Second)

	// The successor orders from what was stored, loses one reply, and dies before Verda lists the VMs.
	verda.Set(func(s *fakeverda.Switches) {
		s.BootTime = 0
		s.ListLag = time.Hour
		s.SoldOut = nil
	})
	verda.Inject(fakeverda.Fault{Endpoints: []string{"POST /instances"}, Times: 1, TakesEffect: true})
	second := c.Autoscale(flags...)
	c.Deploy(rig.App{Name: "train", Replicas: 3, Devices: 8})
	c.Eventually(30*time.Second, "three more VMs are ordered", func() bool { return len(verda.Instances()) >= 4 })
	second.Kill()

	third := c.Autoscale(flags...)
	c.Holds(4*time.Second, "nothing is ordered again", func() bool { return len(verda.Instances()) == 4 })
	verda.Set(func(s *fakeverda.Switches) { s.ListLag = 0 })
	verda.Settle()
	c.WaitRunning("train", 3)
	c.Scale("train", 0)
	waitForZero()
	wantOrdered(4)

	if name := verda.Instances()[0].Hostname; !strings.HasPrefix(name, "train-vm-fin-01-") {
		t.Errorf("the first VM is %s, want one of the cheaper group in the location that is not sold out", name)
	}
	if problems := verda.Problems(); len(problems) > 0 || verda.Throttled() > 0 {
		t.Errorf("Verda throttled %d requests, and saw these problems: %q", verda.Throttled(), problems)
	}
	log := first.Output() + second.Output() + third.Output()
	if !strings.Contains(log, `path="/scripts"`) {
		t.Error("the log does not trace calls")
	}
	for _, secret := range []string{fakeverda.ClientSecret, fakeverda.JoinToken, fakeverda.SecretMark, "join_cluster"} {
		if strings.Contains(log, secret) {
			t.Errorf("%q is in the log", secret)
		}
	}
}

func TestVerdaGroupAtItsMinimumRecoversFromALackOfFunds(t *testing.T) {
	c := rig.Start(t)
	verda, flags := startVerda(t, c)
	verda.Set(func(s *fakeverda.Switches) { s.NoFunds = true })
	c.Deploy(rig.App{Name: "serve", Replicas: 1, Edit: func(p *corev1.PodTemplateSpec) {
		p.Spec.NodeSelector = map[string]string{"verda.com/node-group": "reserved"}
	}})
	c.Autoscale(append(flags, "--nodes=1:1:"+fakeverda.H100+":reserved",
		"--initial-node-group-backoff-duration=2s", "--max-node-group-backoff-duration=2s")...)
	c.Eventually(30*time.Second, "an order is refused", func() bool { return verda.Calls()["POST /instances"] > 0 })
	verda.Set(func(s *fakeverda.Switches) { s.NoFunds = false })
	c.Eventually(30*time.Second, "the VM is ordered again", func() bool { return len(verda.Instances()) == 1 })
}
