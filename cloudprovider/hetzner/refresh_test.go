package hetzner

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	"github.com/prometheus/client_golang/prometheus"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/hetzner/fakehcloud"
)

var lists = call(http.MethodGet, "/servers")

func TestStatusBecomesState(t *testing.T) {
	const creating, running, deleting = cloudprovider.InstanceCreating, cloudprovider.InstanceRunning, cloudprovider.InstanceDeleting
	for status, state := range map[string]cloudprovider.InstanceState{
		"initializing": creating, "starting": creating, "deleting": deleting, "running": running, "off": running, "stopping": running,
		"migrating": running, "rebuilding": running, "unknown": running, "yet-to-be-invented": running,
	} {
		inWorld(t, func(w *world) {
			node := w.join(w.add("a", ourUID))
			w.editFirst(func(s *schema.Server) { s.Status = status })
			w.start()
			want(w, status, w.instances(), []cloudprovider.Instance{{ID: node.Spec.ProviderID, State: state}})
			has, err := w.p.HasInstance(w.Ctx, node)
			w.Must(err)
			want(w, status+" exists and counts", []bool{has, w.target() == 1}, []bool{state != deleting, state != deleting})
		})
	}
}

func TestIdleGroupsAreListedOnceAMinuteAndByLabel(t *testing.T) {
	inWorld(t, func(w *world) {
		w.join(w.add("a", ourUID))
		w.Edit(func(s *fakehcloud.State) {
			for i := range 200 {
				s.AddServer(fmt.Sprint("unrelated-", i), nil)
			}
		})
		w.start()
		before := w.Count("")
		w.run(time.Hour)
		want(w, "calls in an hour", w.Count("")-before, 60+6)
	})
}

func TestLargeProjectKeepsToItsShareOfTheRateLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		for i := range 220 {
			w.add(fmt.Sprint("a", i), ourUID)
		}
		w.editFirst(func(s *schema.Server) { s.Status = "deleting" })
		w.start()
		want(w, "the target", w.target(), 219)
		w.p.(*provider).listBudget.AllowN(time.Now(), listBurst-1)
		before := w.Count("")
		w.run(4 * time.Minute)
		if calls := w.Count("") - before; calls < 50 || calls > 65 {
			t.Errorf("%d calls in 4 minutes, want about 60", calls)
		}
	})
}

func TestServerThatSlipsBetweenPagesStaysAMember(t *testing.T) {
	eachWorld(t, map[string]int64{"Hetzner confirms it": 0, "Hetzner does not answer": 1}, func(w *world, failures int64) {
		for i := range 60 {
			w.add(fmt.Sprint("a", i), ourUID)
		}
		slipping := w.Servers()[serversPerPage]
		w.start()
		w.intercept(failures, call(http.MethodGet, fmt.Sprint(slipping.ID)), loseRequest)
		w.intercept(1, lists, func(_ *http.Request, serve func() *http.Response) (*http.Response, error) {
			defer w.Edit(func(s *fakehcloud.State) { s.Remove(s.Servers[0].ID) })
			return serve(), nil
		})
		w.run(time.Minute)
		want(w, "its group", w.groupOf(fakehcloud.NodeOf(slipping)), "Pool")
		w.run(time.Minute)
		want(w, "the target", w.target(), 59)
	})
}

func TestFailedListFailsTheRefreshUntilOneSucceeds(t *testing.T) {
	inWorld(t, func(w *world) {
		w.join(w.add("a", ourUID))
		w.start()
		time.Sleep(time.Minute)
		w.intercept(2, lists, answer(http.StatusTooManyRequests, "rate_limit_exceeded"))
		w.wantText(w.p.Refresh(w.Ctx), "rate_limit_exceeded")
		w.wantText(w.p.Refresh(w.Ctx), "rate_limit_exceeded")
		want(w, "the target", w.target(), 1)
		w.Must(w.p.Refresh(w.Ctx))
	})
}

func TestEveryCallHasADeadline(t *testing.T) {
	inWorld(t, func(w *world) {
		node := w.join(w.add("a", ourUID))
		w.start()
		w.intercept(always, anyCall, hang)
		time.Sleep(time.Minute)
		began := time.Now()
		for _, err := range []error{w.p.Refresh(w.Ctx), w.g.IncreaseSize(w.Ctx, 1), w.remove(node)} {
			want(w, "failed", err != nil, true)
		}
		want(w, "the time of three calls", time.Since(began), 3*callTimeout)
	})
}

func TestLogHasCallsButNoSecrets(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		w.run(time.Minute)
		w.wantText(w.Logs(), `method="POST" path="/v1/servers" status=201`)
		for _, secret := range []string{fakehcloud.Token, fakehcloud.RootPassword, joinToken} {
			want(w, secret+" is logged", strings.Contains(w.Logs(), secret), false)
		}
	})
}

func TestCallsAreIdentifiedAndCounted(t *testing.T) {
	inWorld(t, func(w *world) {
		w.useSubnet()
		w.intercept(1, anyCall, func(r *http.Request, serve func() *http.Response) (*http.Response, error) {
			want(w, "identified", strings.HasPrefix(r.UserAgent(), "cluster-autoscaler/"), true)
			return serve(), nil
		})
		w.start()
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		w.run(time.Minute)
		w.Must(w.remove(w.join(w.Servers()[0])))
		registry := prometheus.NewRegistry()
		w.Must(registry.Register(w.p.(prometheus.Collector)))
		families, err := registry.Gather()
		w.Must(err)
		var series []string
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				line := family.GetName()
				for _, label := range metric.GetLabel() {
					line += " " + label.GetValue()
				}
				series = append(series, line)
			}
		}
		for _, line := range []string{
			"in_flight_requests", "request_duration_seconds get", "requests_total /servers 201 post", "requests_total /servers/ 200 delete",
			"requests_total /servers/actions/poweron 201 post",
		} {
			w.wantText(series, "hcloud_api_"+line)
		}
	})
}

func TestDryRunOnlyReads(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.DryRun = true
		w.add("unfinished", ourUID)
		w.editFirst(func(s *schema.Server) { s.Status = "off" })
		w.join(w.add("unlabelled", ""))
		w.start()
		w.run(2 * time.Minute)
		want(w, "the target", w.target(), 2)
		want(w, "reads among all calls", w.Count("GET"), w.Count(""))
	})
}

func TestFenceStopsBackgroundWrites(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("unfinished", ourUID)
		w.editFirst(func(s *schema.Server) { s.Status = "off" })
		w.options.Fence = func() error {
			if w.Count("GET /servers") > 0 {
				return errors.New("the lease is lost")
			}
			return nil
		}
		w.start()
		w.wantText(w.Logs(), "the lease is lost")
		want(w, "writes", w.Count("POST"), 0)
	})
}
