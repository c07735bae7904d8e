package verdacloud

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/fakeverda"
	"k8s.io/autoscaler/cluster-autoscaler/internal/transport"
)

func TestTargetFollowsTheList(t *testing.T) {
	for _, listDiscontinued := range []bool{false, true} {
		run(t, func(w *world) {
			w.specs = []string{"0:3:" + fakeverda.H100 + ":train"}
			w.Set(func(s *fakeverda.Switches) { s.ListDiscontinued = listDiscontinued })
			w.start()
			nodes := w.grow(3)
			w.Evict(nodes[0].Name)
			w.Edit(nodes[1].Name, func(i *fakeverda.Instance) { i.Unlisted = true })
			w.loopAfter(idleListInterval)
			w.wantStates("running", "running")
			w.Must(w.g.DeleteNodes(w.Ctx, nodes[:1]))
			w.order(1)
			w.wantTarget(3)
		})
	}
}

func TestOutageKeepsTheLastState(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		w.Evict(w.grow(2)[0].Name)
		w.Inject(fakeverda.Fault{Endpoints: []string{"GET /instances/"}, Status: 500})
		w.loopAfter(idleListInterval)
		w.wantTarget(2)
		w.Inject(fakeverda.Fault{Endpoints: []string{getInstances}, Status: 200, Body: "<html>"})
		time.Sleep(idleListInterval)
		if w.p.Refresh(w.Ctx) == nil {
			w.Error("an unreadable list is no error")
		}
		w.wantTarget(2)
		w.ClearFaults()
		w.loopAfter(0)
		w.wantTarget(1)
	})
}

func TestMembership(t *testing.T) {
	run(t, func(w *world) {
		w.specs = []string{"0:9:" + fakeverda.H100 + ":Big_GPU.a", "0:9:" + fakeverda.H100 + ":other:big-gpu-a-vm-x"}
		cluster := func(name string) []fakeverda.Tag { return []fakeverda.Tag{{Key: clusterTag, Value: name}} }
		cases := []struct {
			fakeverda.Instance
			group string
		}{
			{fakeverda.Instance{Hostname: "big-gpu-a-vm-fin-03-9c41e07b", Tags: cluster("prod")}, "Big_GPU.a"},
			{fakeverda.Instance{Hostname: "BIG-GPU-A-vm-fin-03-42", Tags: ourTags()}, "Big_GPU.a"},
			{fakeverda.Instance{Hostname: "big-gpu-a-vm-x-vm-fin-03-42", Tags: ourTags()}, "other"},
			{fakeverda.Instance{Hostname: "big-gpu-a-vm-fin-03-43", Tags: cluster("test")}, ""},
			{fakeverda.Instance{Hostname: "big-gpu-a-vm-fin-01-44", Tags: ourTags()}, ""},
			{fakeverda.Instance{Hostname: "big-gpu-a-vm-fin-03-123", Tags: ourTags()}, ""},
			{fakeverda.Instance{Hostname: "big-gpu-a-vm-database", Tags: ourTags()}, ""},
		}
		for _, c := range cases {
			w.AddInstance(c.Instance)
		}
		w.AddScript("as-big-gpu-a-vm-fin-03-43", time.Minute)
		w.start()
		for _, c := range cases {
			node, got := nodeWithID("verdacloud://fin-03/"+c.Hostname), ""
			if g, _ := w.p.NodeGroupForNode(w.Ctx, node); g != nil {
				got = g.ID()
			}
			w.Equal("group of "+c.Hostname, got, c.group)
			if c.group != w.g.ID() && w.g.DeleteNodes(w.Ctx, []*corev1.Node{node}) == nil {
				w.Errorf("%s was accepted for deletion", c.Hostname)
			}
		}
		w.loopFor(time.Hour)
		w.Equal("the other cluster's scripts", len(w.Scripts()), 1)
		w.Equal("warnings", strings.Count(w.Logs(), "is left alone"), 1)
		w.grow(1)
		w.start()
		w.wantTarget(3)
	})
}

func TestStatuses(t *testing.T) {
	for history, want := range map[string][]string{
		"new": {"creating"}, "ordered": {"creating"}, "validating": {"creating"}, "pending": {"creating"},
		"offline": {"running"}, "deleting": {"deleting"}, "running notfound": nil, "running discontinued": nil,
		"no_capacity": {"creating OutOfResource.no_capacity"}, "error unknown": {"creating Other.error"},
		"installation_failed": {"creating Other.installation_failed"}, "running error": {"running"}, "error running": {"running"},
		"unknown": {"creating"}, "running unknown": {"running"}, "running hibernating": {"running"},
	} {
		t.Run(history, func(t *testing.T) {
			run(t, func(w *world) {
				const hostname = "train-vm-fin-03-01"
				w.AddInstance(fakeverda.Instance{Hostname: hostname, Status: "provisioning", Tags: ourTags()})
				w.start()
				for status := range strings.FieldsSeq(history) {
					w.setStatus(hostname, status)
					w.loopFor(20 * time.Minute)
				}
				w.wantStates(want...)
				w.wantCalls(putInstances, 0)
			})
		})
	}
}

func TestFailedVMIsTheCoresToDelete(t *testing.T) {
	run(t, func(w *world) {
		w.specs = []string{"2:5:" + fakeverda.H100 + ":train"}
		w.start()
		working := w.grow(1)
		w.Set(func(s *fakeverda.Switches) { s.FailAtBoot = "installation_failed" })
		w.grow(1)
		w.setStatus(working[0].Name, "error")
		w.start()
		w.wantStates("creating Other.installation_failed", "running")
		if w.g.DeleteNodes(w.Ctx, working) == nil {
			w.Error("a VM with a Node was exempt from the minimum")
		}
		w.Must(w.g.DeleteNodes(w.Ctx, []*corev1.Node{w.failed()[0].Node()}))
		w.wantStates("deleting", "running")
	})
}

func TestHasInstance(t *testing.T) {
	run(t, func(w *world) {
		w.AddInstance(fakeverda.Instance{Hostname: "master"})
		w.AddInstance(fakeverda.Instance{Hostname: "leaving", Status: "deleting"})
		w.AddInstance(fakeverda.Instance{Hostname: "train-vm-fin-03-01", Tags: ourTags()})
		w.start()
		for id, want := range map[string]string{
			"": "unknown", "aws://FIN-03/train-vm-fin-03-01": "unknown", "verdacloud://FIN-03/master": "true",
			"verdacloud://FIN-03/leaving": "false", "verdacloud://FIN-03/absent": "false",
			"verdacloud://fin-03/train-vm-fin-03-01": "true in train",
		} {
			has, err := w.p.HasInstance(w.Ctx, nodeWithID(id))
			got := fmt.Sprint(has)
			if errors.Is(err, cloudprovider.ErrNotImplemented) {
				got = "unknown"
			}
			if g, _ := w.p.NodeGroupForNode(w.Ctx, nodeWithID(id)); g != nil {
				got += " in " + g.ID()
			}
			w.Equal(id, got, want)
		}
	})
}

func TestInstanceIDIsSpeltAsItsNodes(t *testing.T) {
	for script, location := range map[string]string{fakeverda.AssignmentScript: "FIN-03", fakeverda.TemplateScript: "fin-03"} {
		run(t, func(w *world) {
			w.config["startupScript"] = encode(script)
			w.AddInstance(fakeverda.Instance{Hostname: "train-vm-fin-03-01", Tags: ourTags()})
			w.start()
			w.Equal("ID without a Node", w.instances()[0].ID, "verdacloud://"+location+"/train-vm-fin-03-01")
			const id = "verdacloud://Fin-03/Train-vm-fin-03-01"
			w.Must(w.Store.Add(nodeWithID(id)))
			w.loopAfter(0)
			w.Equal("ID with a Node", w.instances()[0].ID, id)
		})
	}
}

func TestReadsMakeNoCallsAndAnIdleLoopListsOnceAMinute(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		node := w.grow(1)[0]
		before := w.Calls()
		w.wantTarget(1)
		w.wantStates("running")
		_, groupErr := w.p.NodeGroupForNode(w.Ctx, node)
		_, hasErr := w.p.HasInstance(w.Ctx, node)
		_, templateErr := w.g.TemplateNodeInfo(w.Ctx)
		w.Must(errors.Join(groupErr, hasErr, templateErr))
		w.Equal("calls", w.Calls(), before)
		w.loopFor(5 * time.Minute)
		w.wantCalls(getInstances, before[getInstances]+5)
	})
}

func TestNoSecretInLogsOrErrors(t *testing.T) {
	run(t, func(w *world) {
		w.env["VERDA_DEBUG"] = "1"
		w.config["startupScriptEnv"] = object{"registry_key": "hunter-two"}
		w.start()
		nodes := w.grow(1)
		echo := fmt.Sprintf(`{"message":%q}`, "bad hunter-two "+fakeverda.ClientSecret+strings.Repeat(" x", 75)+fakeverda.JoinToken+
			` "jupyter_token":"`+fakeverda.SecretMark+`" `+fakeverda.AssignmentScript)
		w.Inject(fakeverda.Fault{Endpoints: []string{"POST /scripts"}, Times: 1, Status: 400, Body: `{"message":"near join_cluster"}`})
		w.Inject(fakeverda.Fault{Endpoints: []string{postInstances, putInstances}, Status: 400, Body: echo})
		w.order(1)
		w.order(1)
		text := fmt.Sprint(w.g.DeleteNodes(w.Ctx, nodes), w.failed()[0].Failure, w.failed()[1].Failure)
		w.wantNoSecret(text)
		w.Equal("scrubbed messages", strings.Count(text, "status 400 bad [hidden] [hidden] x"), 2)
		w.Equal("the log traces calls", strings.Contains(w.Logs(), `method="POST" path="/scripts" status=201`), true)

		w.env["VERDA_CLIENT_ID"] = "unknown"
		_, err := w.newProvider()
		w.Equal("error", fmt.Sprint(err),
			"VERDA_CLIENT_ID and VERDA_CLIENT_SECRET: the credentials were rejected: POST /oauth2/token: status 401 unauthorized_request")
	})
}

func TestTokenIsRenewed(t *testing.T) {
	run(t, func(w *world) {
		const grant = "POST /oauth2/token"
		w.Set(func(s *fakeverda.Switches) { s.TokenLife = 80 * time.Second })
		w.start()
		w.loopAfter(idleListInterval)
		w.wantCalls(grant, 2)
		w.wantCalls(getInstances, 2)

		nodes := w.grow(8)
		w.RevokeTokens()
		w.Must(w.g.DeleteNodes(w.Ctx, nodes))
		w.wantCalls(grant, 3)

		w.Inject(fakeverda.Fault{Endpoints: []string{getInstances}, Status: 401})
		if w.p.Refresh(w.Ctx) == nil {
			w.Error("a lasting 401 is no error")
		}
		w.wantCalls(grant, 4)
	})
}

func TestFailedGrantIsNotTheCallsAnswer(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		nodes := w.grow(1)
		w.RevokeTokens()
		w.Inject(fakeverda.Fault{Endpoints: []string{"POST /oauth2/token"}, Status: 404})
		if w.g.DeleteNodes(w.Ctx, nodes) == nil {
			w.Error("the 404 passed for a VM that is gone")
		}
	})
}

func TestRetriesAndTimeOuts(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		w.Inject(fakeverda.Fault{Endpoints: []string{postInstances}, Times: 1, Status: 429, RetryAfter: 17})
		began := time.Now()
		w.order(1)
		w.Inject(fakeverda.Fault{Endpoints: []string{getInstances}, Times: 2, Status: 500})
		w.loopFor(time.Minute)
		w.Equal("wait after the 429", w.Instances()[0].Created.Sub(began), 17*time.Second)

		w.Inject(fakeverda.Fault{Endpoints: []string{putInstances}, Times: 2})
		w.Must(w.g.DeleteNodes(w.Ctx, []*corev1.Node{w.instances()[0].Node()}))

		w.Set(func(s *fakeverda.Switches) { s.Hang = true })
		began = time.Now()
		if err := w.p.Refresh(w.Ctx); err == nil || time.Since(began) > listTimeout {
			w.Errorf("Refresh gave %v after %v", err, time.Since(began))
		}
	})
}

func TestPanicInACallSparesTheProcess(t *testing.T) {
	for _, endpoint := range []string{"POST /scripts", postInstances, putInstances, "GET /instances/", "GET /volumes", "DELETE /scripts"} {
		t.Run(endpoint, func(t *testing.T) {
			run(t, func(w *world) {
				var once sync.Once
				w.network = transport.Func(func(r *http.Request) (*http.Response, error) {
					if strings.HasPrefix(r.Method+" "+strings.TrimPrefix(r.URL.Path, "/v1"), endpoint) {
						once.Do(func() { panic("a bug") })
					}
					return w.RoundTrip(r)
				})
				w.start()
				w.grow(1)
				_ = w.g.DeleteNodes(w.Ctx, w.grow(1)) // it fails if the panic is its own
				w.Settle()
				w.loopFor(time.Hour)
				w.Equal("panics in the log", strings.Count(w.Logs(), "A panic was contained"), 1)
				before := len(w.AllNodes())
				w.Equal("nodes after another order", len(w.grow(1)), before+1)
			})
		})
	}
}
