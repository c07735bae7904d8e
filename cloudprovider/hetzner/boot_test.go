package hetzner

import (
	"net/http"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/hetzner/fakehcloud"
)

const steps = "POST /servers/{id}/actions"

func (w *world) wantStartedInSubnet() {
	w.Helper()
	want(w, "the servers", w.statuses(), []string{"running"})
	want(w, "the address", w.Servers()[0].PrivateNet, []schema.ServerPrivateNet{{Network: fakehcloud.NetworkID, IP: "10.0.2.2"}})
	want(w, "the instances", w.instances(), []cloudprovider.Instance{{ID: providerID(w.Servers()[0].ID)}})
}

func TestServerWithoutASubnetStartsByItself(t *testing.T) {
	inWorld(t, func(w *world) {
		w.configure(`"subnetIPRange": "ignored without a network"`)
		w.Edit(func(s *fakehcloud.State) { s.ActionTime = 25 * time.Second })
		w.start()
		began := time.Now()
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		want(w, "the wait", time.Since(began), 0)
		for range 4 {
			w.run(10 * time.Second)
			want(w, "the state while it is "+w.statuses()[0], w.instances()[0].State, cloudprovider.InstanceCreating)
		}
		w.run(20 * time.Second)
		want(w, "the servers", w.statuses(), []string{"running"})
		want(w, "further writes", w.Count(steps), 0)
	})
}

func TestServerIsAttachedBeforeItStarts(t *testing.T) {
	attach, powerOn := call(http.MethodPost, "attach_to_network"), call(http.MethodPost, "poweron")
	eachWorld(t, map[string]func(*world){
		"no fault":               func(*world) {},
		"stale lists":            func(w *world) { w.Edit(func(s *fakehcloud.State) { s.ListLag = staleTime }) },
		"a lost reply to attach": func(w *world) { w.intercept(1, attach, loseReply) },
		"a lost attach":          func(w *world) { w.intercept(1, attach, loseRequest) },
		"a lost reply to start":  func(w *world) { w.intercept(1, powerOn, loseReply) },
		"a locked server":        func(w *world) { w.intercept(3, powerOn, answer(http.StatusLocked, "locked")) },
		"failing polls":          func(w *world) { w.intercept(3, call(http.MethodGet, "/actions"), loseRequest) },
		"a lost reply and stale lists": func(w *world) {
			w.Edit(func(s *fakehcloud.State) { s.ListLag = staleTime })
			w.intercept(1, attach, loseReply)
		},
	}, func(w *world, fault func(*world)) {
		w.useSubnet()
		fault(w)
		w.start()
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		want(w, "networks in the order", w.orders()[0].Networks, nil)
		w.run(10 * time.Minute)
		w.wantStartedInSubnet()
		want(w, "starts", w.Count(steps+"/poweron"), 1)
		want(w, "boots that are remembered", len(w.p.(*provider).boots.byServer), 0)
	})
}

func TestRestartResumesABoot(t *testing.T) {
	for after := time.Duration(0); after <= time.Minute; after += 10 * time.Second {
		inWorld(t, func(w *world) {
			w.useSubnet()
			w.Edit(func(s *fakehcloud.State) { s.ActionTime = 15 * time.Second })
			w.start()
			w.Must(w.g.IncreaseSize(w.Ctx, 1))
			w.run(after)
			w.start()
			w.run(2 * time.Minute)
			w.wantStartedInSubnet()
		})
	}
}

func TestOtherServersStayOff(t *testing.T) {
	eachWorld(t, map[string]func(*world){
		"an old one": func(w *world) {
			w.add("a", ourUID)
			time.Sleep(time.Hour)
		},
		"one with a Node":   func(w *world) { w.join(w.add("a", ourUID)) },
		"another cluster's": func(w *world) { w.add("a", "other") },
		"an unlabelled one": func(w *world) { w.add("a", "") },
	}, func(w *world, add func(*world)) {
		add(w)
		w.editFirst(func(s *schema.Server) { s.Status = "off" })
		w.start()
		w.run(10 * time.Minute)
		want(w, "reads among all calls", w.Count("GET"), w.Count(""))
		for _, instance := range w.instances() {
			want(w, "the instance", instance, cloudprovider.Instance{ID: instance.ID})
		}
	})
}

func TestLateFailureShowsOnTheInstance(t *testing.T) {
	type test struct {
		command, code string
		subnet        bool
		class         cloudprovider.FailureClass
	}
	eachWorld(t, map[string]test{
		"the server vanishes":  {"create_server", "resource_unavailable", false, cloudprovider.OutOfResources},
		"it does not start":    {"start_server", "unknown_error", false, cloudprovider.OtherFailure},
		"the subnet is full":   {"attach_to_network", "ip_not_available", true, cloudprovider.OtherFailure},
		"attaching is refused": {"", "no_subnet_available", true, cloudprovider.OtherFailure},
	}, func(w *world, c test) {
		if c.subnet {
			w.useSubnet()
		}
		if c.command == "" {
			w.intercept(1, call(http.MethodPost, "attach_to_network"), answer(http.StatusUnprocessableEntity, c.code))
		}
		w.Edit(func(s *fakehcloud.State) { s.FailActions = map[string]string{c.command: c.code} })
		w.options.NodeGroupSpecs = []string{"1:200:CPX31:FSN1:Pool"} // even the minimum keeps no failed server
		w.start()
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		w.run(20 * time.Second)
		instance := w.instances()[0]
		w.wantFailure(instance.Failure, c.class, c.code)
		w.Must(w.remove(instance.Node()))
		w.run(time.Minute)
		want(w, "servers, instances and starts", []int{len(w.Servers()), len(w.instances()), w.Count(steps + "/poweron")}, []int{0, 0, 0})
	})
}

func TestTimeOutNamesItsVariable(t *testing.T) {
	eachWorld(t, map[string]bool{"in one process": false, "after a restart": true}, func(w *world, restart bool) {
		w.Edit(func(s *fakehcloud.State) { s.ActionTime = 8 * time.Minute })
		w.start()
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		w.run(5 * time.Minute)
		if restart {
			w.start()
		}
		want(w, "the failure in time", w.instances()[0].Failure, nil)
		w.run(10 * time.Second)
		w.wantText(w.instances()[0].Failure, "within 5m0s; if its image needs longer, raise HCLOUD_SERVER_CREATION_TIMEOUT")
	})
}

func TestLongerTimeOutLetsALargeSnapshotStart(t *testing.T) {
	inWorld(t, func(w *world) {
		w.env[timeoutVariable] = "20"
		w.Edit(func(s *fakehcloud.State) { s.ActionTime = 8 * time.Minute })
		w.start()
		want(w, "the provision time", w.p.(cloudprovider.ProvisionTimer).DefaultProvisionTime(), 30*time.Minute)
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		w.run(25 * time.Minute)
		want(w, "the instances", w.instances(), []cloudprovider.Instance{{ID: providerID(w.Servers()[0].ID)}})
	})
}

func TestRunningServerOutlastsUnreadableActions(t *testing.T) {
	inWorld(t, func(w *world) {
		w.intercept(always, call(http.MethodGet, "/actions"), loseRequest)
		w.start()
		w.Must(w.g.IncreaseSize(w.Ctx, 1))
		w.run(6 * time.Minute)
		want(w, "the instances", w.instances(), []cloudprovider.Instance{{ID: providerID(w.Servers()[0].ID)}})
	})
}
