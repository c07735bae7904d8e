package hetzner

import (
	"errors"
	"net/http"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	"golang.org/x/time/rate"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/hetzner/fakehcloud"
)

var creates = call(http.MethodPost, "/servers")

func TestOrderCarriesTheConfiguration(t *testing.T) {
	inWorld(t, func(w *world) {
		w.env["HCLOUD_NETWORK"] = strconv.FormatInt(fakehcloud.NetworkID, 10)
		w.env["HCLOUD_SSH_KEY"] = "admin"
		w.env["HCLOUD_FIREWALL"] = "nodes"
		w.env["HCLOUD_PUBLIC_IPV4"] = "false"
		w.options.NodeGroupSpecs = []string{"0:10:CPX31:FSN1:Pool"}
		w.configure(`"cloudInit": " a\/b\n", "placementGroup": "spread", "firewalls": ["14", "nodes"], "labels": {"node": "only"},
			"serverLabels": {"team": "ml", "hcloud/node-group": "other", "autoscaler-cluster-uid": "other"}`)
		w.start()
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		order := w.orders()[0]
		want(w, "the name is the group's with a random suffix", regexp.MustCompile(`^Pool-[0-9a-f]{16}$`).MatchString(order.Name), true)
		want(w, "the order", order, schema.ServerCreateRequest{
			Name: order.Name, ServerType: schema.IDOrName{Name: "cpx31"}, Image: schema.IDOrName{ID: 1}, Location: "fsn1",
			UserData: " a/b\n",
			SSHKeys:  []int64{fakehcloud.SSHKeyID}, Networks: []int64{fakehcloud.NetworkID}, PlacementGroup: fakehcloud.PlacementGroupID,
			Firewalls: []schema.ServerCreateFirewalls{{Firewall: fakehcloud.FirewallID}},
			PublicNet: &schema.ServerCreatePublicNet{EnableIPv6: true},
			Labels:    &map[string]string{"team": "ml", groupLabel: "Pool", clusterLabel: ourUID}, StartAfterCreate: new(true),
		})
	})
}

func TestImageIsFoundByIDNameOrSelector(t *testing.T) {
	type test struct {
		serverType, config string
		image              int64
	}
	global := func(own string) string {
		return `{"imagesForArch": {"amd64": "role=node", "arm64": "role=node"}, "nodeConfigs": {"Pool": {` + own + `}}}`
	}
	eachWorld(t, map[string]test{
		"the newest available snapshot":    {"cpx31", global(""), 4},
		"a snapshot of the architecture":   {"cax11", global(""), 6},
		"the group's own id":               {"cpx31", global(`"imagesForArch": {"amd64": "3"}`), 3},
		"a name for the architecture":      {"cax11", global(`"imagesForArch": {"arm64": "ubuntu-24.04"}`), 2},
		"the pair is replaced as a whole":  {"cpx31", global(`"imagesForArch": {"arm64": "6"}`), 1},
		"no image falls back, and not any": {"cpx31", `{"imagesForArch": {"amd64": " "}, "nodeConfigs": {"Pool": {}}}`, 1},
		"no match":                         {"cpx31", global(`"imagesForArch": {"amd64": "ubuntu-99"}`), 0},
	}, func(w *world, c test) {
		w.Edit(func(s *fakehcloud.State) {
			node := map[string]string{"role": "node"}
			s.Images = append(s.Images,
				schema.Image{ID: 3, Type: "snapshot", Status: "available", Architecture: "x86", Labels: node},
				schema.Image{ID: 4, Type: "snapshot", Status: "available", Architecture: "x86", Labels: node},
				schema.Image{ID: 5, Type: "snapshot", Status: "creating", Architecture: "x86", Labels: node},
				schema.Image{ID: 6, Type: "snapshot", Status: "available", Architecture: "arm", Labels: node},
				schema.Image{ID: 7, Type: "backup", Status: "available", Architecture: "x86", Labels: node},
				schema.Image{ID: 8, Type: "snapshot", Status: "available", Architecture: "x86"})
		})
		w.options.NodeGroupSpecs = []string{"0:1:" + c.serverType + ":fsn1:Pool"}
		w.env["HCLOUD_CLUSTER_CONFIG"] = encode(c.config)
		w.start()
		err := w.g.IncreaseSize(w.Ctx, 1)
		if c.image == 0 {
			w.wantFailure(err, cloudprovider.OtherFailure, "image_not_found")
			return
		}
		w.Must(err)
		want(w, "the image", w.orders()[0].Image.ID, c.image)
	})
}

func TestRefusalIsTypedAndEndsTheOrder(t *testing.T) {
	for code, class := range map[string]cloudprovider.FailureClass{
		"resource_unavailable": cloudprovider.OutOfResources, "placement_error": cloudprovider.OutOfResources,
		"resource_limit_exceeded": cloudprovider.OutOfResources, "invalid_input": cloudprovider.OtherFailure,
		"forbidden": cloudprovider.OtherFailure, "maintenance": cloudprovider.OtherFailure,
	} {
		inWorld(t, func(w *world) {
			w.start()
			// The code decides, whatever the status. A second request would succeed.
			w.intercept(1, creates, answer(http.StatusServiceUnavailable, code))
			w.wantFailure(w.g.IncreaseSize(w.Ctx, 30), class, code)
			want(w, code+": servers and target", []int{len(w.Servers()), w.target()}, []int{0, 0})
		})
	}
}

func TestQuotaKeepsTheServersThatFit(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Edit(func(s *fakehcloud.State) { s.Quota = 3 })
		w.start()
		w.wantFailure(w.g.IncreaseSize(w.Ctx, 100), cloudprovider.OutOfResources, "resource_limit_exceeded")
		want(w, "the target", w.target(), 3)
		if n := len(w.orders()); n > 3+concurrency {
			t.Errorf("%d servers were asked for", n)
		}
	})
}

func TestAvailabilityIsOnlyAHint(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Edit(func(s *fakehcloud.State) { s.ServerTypes[0].Locations[0].Available = false })
		w.start()
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		w.Edit(func(s *fakehcloud.State) { s.SoldOut = []string{"cpx31"} })
		w.wantText(w.g.IncreaseSize(w.Ctx, 1), "cpx31 in fsn1: error during placement (Hetzner lists the type as unavailable")
	})
}

func TestOrderIsRepeatedUnderItsName(t *testing.T) {
	afterEffect := func(r *http.Request, serve func() *http.Response) (*http.Response, error) {
		serve()
		return answer(http.StatusGatewayTimeout, "timeout")(r, serve)
	}
	type test struct {
		fault hook
		lag   time.Duration
	}
	eachWorld(t, map[string]test{
		"a lost reply": {fault: loseReply}, "a lost request": {fault: loseRequest}, "a time-out after the effect": {fault: afterEffect},
		"a conflict":                    {fault: answer(http.StatusConflict, "conflict")},
		"a lost reply and a stale list": {fault: loseReply, lag: 20 * time.Second},
	}, func(w *world, c test) {
		w.useSubnet()
		w.Edit(func(s *fakehcloud.State) { s.ListLag = c.lag })
		w.start()
		w.intercept(1, creates, c.fault)
		if err := w.g.IncreaseSize(w.Ctx, 1); c.lag == 0 || !errors.Is(err, cloudprovider.ErrUnknownOutcome) {
			w.Must(err)
		}
		for range 20 {
			want(w, "the target", w.target(), 1)
			w.run(10 * time.Second)
		}
		want(w, "the servers", w.statuses(), []string{"running"})
		want(w, "the instances", w.instances(), []cloudprovider.Instance{{ID: providerID(w.Servers()[0].ID)}})
	})
}

func TestRefusalAfterALostRequestLeavesTheOutcomeUnknown(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Edit(func(s *fakehcloud.State) { s.SoldOut = []string{"cpx31"} })
		w.start()
		w.intercept(1, creates, loseRequest)
		want(w, "unknown", errors.Is(w.g.IncreaseSize(w.Ctx, 1), cloudprovider.ErrUnknownOutcome), true)
		want(w, "the target", w.target(), 1)
		w.run(3 * time.Minute)
		want(w, "the target later", w.target(), 0)
	})
}

func TestThrottledOrderWaitsAndThenFails(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.Edit(func(s *fakehcloud.State) { s.RateLimit = rate.NewLimiter(0.5, 1) }) // the image takes the last call
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		want(w, "the servers", len(w.Servers()), 1)

		w.Edit(func(s *fakehcloud.State) { s.RateLimit = rate.NewLimiter(0, 1) })
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		time.Sleep(time.Minute)
		w.wantFailure(w.instances()[1].Failure, cloudprovider.OtherFailure, "rate_limit_exceeded")
	})
}

func TestLargeOrderSparesTheLoopAndTheRateLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Edit(func(s *fakehcloud.State) { s.ActionTime = 20 * time.Second })
		w.start()
		var running, excess atomic.Int64
		w.intercept(always, creates, func(r *http.Request, serve func() *http.Response) (*http.Response, error) {
			defer running.Add(-1)
			if running.Add(1) > concurrency {
				excess.Add(1)
			}
			return delay(time.Second)(r, serve)
		})
		began := time.Now()
		w.Must(w.g.IncreaseSize(w.Ctx, 100))
		want(w, "the wait", time.Since(began), orderWait)
		w.run(2 * time.Minute)
		want(w, "creates beyond the bound", excess.Load(), 0)
		want(w, "image look-ups", w.Count("GET /images"), 1)
		want(w, "the instances", len(w.instances()), 100)
		for _, instance := range w.instances() {
			want(w, "an instance", instance, cloudprovider.Instance{ID: instance.ID})
		}
		if t.Logf("%d calls", w.Count("")); w.Count("") > 170 {
			t.Errorf("100 servers took %d calls", w.Count(""))
		}
	})
}

func TestWithdrawalTakesOnlyUnsentOrders(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.intercept(1, creates, delay(20*time.Second))
		w.Must(w.g.IncreaseSize(w.Ctx, 3))
		w.Must(w.g.DecreaseTargetSize(w.Ctx, -2))
		w.run(time.Minute)
		w.wantText(w.g.DecreaseTargetSize(w.Ctx, -1), "cannot withdraw")
		want(w, "the servers", w.statuses(), []string{"running"})
	})
}

func TestServerErrorWithAnUnfamiliarCodeIsNoRefusal(t *testing.T) {
	eachWorld(t, map[string]string{"a new code": "backend_failed", "no code": ""}, func(w *world, code string) {
		afterEffect := func(r *http.Request, serve func() *http.Response) (*http.Response, error) {
			serve()
			return answer(http.StatusInternalServerError, code)(r, serve)
		}
		node := w.join(w.add("a", ourUID))
		w.start()
		w.intercept(1, call(http.MethodDelete, ""), afterEffect)
		want(w, "the deletion may have happened", errors.Is(w.remove(node), cloudprovider.ErrUnknownOutcome), true)
		want(w, "the target after the deletion", w.target(), 0)

		w.intercept(1, creates, afterEffect)
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		w.run(time.Minute)
		want(w, "servers and target", []int{len(w.Servers()), w.target()}, []int{1, 1})
	})
}
