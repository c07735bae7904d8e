package hetzner

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/hetzner/fakehcloud"
)

func unregistered(server schema.Server) *corev1.Node {
	return cloudprovider.Instance{ID: providerID(server.ID)}.Node()
}

func notReady(node *corev1.Node) { node.Status.Conditions[0].Status = corev1.ConditionUnknown }

func TestNodeWithAnotherIDIsMatchedByName(t *testing.T) {
	type test struct{ owner, name, id string }
	eachWorld(t, map[string]test{
		"k3s": {ourUID, "pool-a", "k3s://pool-a"}, "upstream's server": {"", "pool-a", "k3s://pool-a"},
		"a full host name": {"", "pool-a.example.com", "rke2://pool-a"}, "no ID": {"", "pool-a", ""},
	}, func(w *world, c test) {
		server := w.add("Pool-a", c.owner)
		node := w.join(server, withID(c.id), func(n *corev1.Node) { n.Name = c.name })
		w.join(w.add("Pool-b", ourUID))
		w.start()
		want(w, "its group", w.groupOf(node), "Pool")
		if c.id != "" {
			want(w, "its instance", w.instances()[0].ID, c.id)
		}
		w.wantText(w.remove(unregistered(server)), "not removed as unregistered")
		w.Must(w.remove(node))
		want(w, "the servers", w.statuses(), []string{"deleting", "running"})
	})
}

func TestServerThatMayBeAnotherClustersIsLeftAlone(t *testing.T) {
	eachWorld(t, map[string]func(*world) *corev1.Node{
		"no label and no Node":      func(w *world) *corev1.Node { return unregistered(w.add("a", "")) },
		"another label":             func(w *world) *corev1.Node { return unregistered(w.add("a", "other")) },
		"another label, and a Node": func(w *world) *corev1.Node { return w.join(w.add("a", "other"), notReady) },
		"a dedicated namesake":      func(w *world) *corev1.Node { return w.join(w.add("a", ""), withID("hrobot://7")) },
		"a legacy dedicated one":    func(w *world) *corev1.Node { return w.join(w.add("a", ""), withID("hcloud://bm-7")) },
		"an older namesake": func(w *world) *corev1.Node {
			node := w.join(schema.Server{Name: "a"}, withID("k3s://a"))
			time.Sleep(time.Hour)
			w.add("a", "")
			return node
		},
	}, func(w *world, add func(*world) *corev1.Node) {
		node := add(w)
		w.start()
		w.run(2 * time.Minute)
		want(w, "the target", w.target(), 0)
		want(w, "the group", w.groupOf(node), "")
		w.wantText(w.remove(node), "does not belong")
		want(w, "reads among all calls", w.Count("GET"), w.Count(""))
	})
}

func TestDoubtfulServersAreLogged(t *testing.T) {
	inWorld(t, func(w *world) {
		w.env["HCLOUD_NETWORK"] = "cluster"
		w.join(w.add("unattached", ourUID))
		w.add("unlabelled", "")
		w.start()
		w.wantText(w.Logs(), `outside HCLOUD_NETWORK err="unattached"`)
		w.wantText(w.Logs(), "unlabelled lacks the label autoscaler-cluster-uid="+ourUID)
	})
}

func TestAdoptedServerCanBeDeletedWithoutItsNode(t *testing.T) {
	inWorld(t, func(w *world) {
		server := w.add("a", "")
		node := w.join(server)
		w.intercept(1, lists, func(_ *http.Request, serve func() *http.Response) (*http.Response, error) {
			defer w.editFirst(func(s *schema.Server) { s.Labels["added"] = "meanwhile" })
			return serve(), nil
		})
		w.start()
		want(w, "the labels", w.Servers()[0].Labels, map[string]string{groupLabel: "Pool", clusterLabel: ourUID, "added": "meanwhile"})
		w.Must(w.Store.Delete(node))
		w.start()
		w.Must(w.remove(unregistered(server)))
		want(w, "the servers", w.statuses(), []string{"deleting"})
	})
}

func TestDeletionChecksTheLabelsAfresh(t *testing.T) {
	eachWorld(t, map[string]string{"the group": groupLabel, "the cluster": clusterLabel}, func(w *world, label string) {
		node := w.join(w.add("a", ourUID))
		w.start()
		w.editFirst(func(s *schema.Server) { s.Labels[label] = "other" })
		w.wantText(w.remove(node), "no longer make it a member")
		want(w, "deletions", w.Count("DELETE"), 0)
	})
}

func TestDeletingAServerThatIsGoneLowersNothingElse(t *testing.T) {
	eachWorld(t, map[string]time.Duration{"still listed": 0, "no longer listed": time.Minute}, func(w *world, after time.Duration) {
		node := w.join(w.add("a", ourUID))
		w.join(w.add("b", ourUID))
		w.start()
		w.Edit(func(s *fakehcloud.State) { s.Remove(s.Servers[0].ID) })
		w.run(after)
		w.Must(w.remove(node))
		want(w, "the target and deletions", []int{w.target(), w.Count("DELETE")}, []int{1, 0})
	})
}

func TestNodeOfAnUnlistedServer(t *testing.T) {
	inWorld(t, func(w *world) {
		labelled := map[string]string{groupLabel: "Pool"}
		orphan := w.join(schema.Server{ID: 1, Name: "orphan", Labels: labelled}, notReady)
		elsewhere := w.join(schema.Server{ID: 2, Name: "in-another-project", Labels: labelled})
		static := w.join(w.add("static", ""), notReady)
		w.editFirst(func(s *schema.Server) { s.Labels = nil })
		w.start()
		w.run(5 * time.Minute)
		want(w, "the groups", []string{w.groupOf(orphan), w.groupOf(elsewhere), w.groupOf(static)}, []string{"Pool", "", ""})
		has, err := w.p.HasInstance(w.Ctx, orphan)
		want(w, "the orphan's server is gone", !has && err == nil, true)
		for _, node := range []*corev1.Node{elsewhere, static} {
			_, err := w.p.HasInstance(w.Ctx, node)
			want(w, node.Name+" is unknown", errors.Is(err, cloudprovider.ErrNotImplemented), true)
		}
		want(w, "look-ups", w.Count("GET /servers/{id}"), 3)
	})
}

func TestDeletionThatMustWaitIsSentAgain(t *testing.T) {
	deletes := call(http.MethodDelete, "")
	eachWorld(t, map[string]hook{
		"locked": answer(http.StatusLocked, "locked"), "throttled": answer(http.StatusTooManyRequests, "rate_limit_exceeded"),
	}, func(w *world, fault hook) {
		node := w.join(w.add("a", ourUID))
		w.Edit(func(s *fakehcloud.State) { s.ListLag = staleTime })
		w.start()
		w.intercept(2, deletes, fault)
		w.Must(w.remove(node))
		for range 12 {
			want(w, "the target", w.target(), 0)
			w.run(10 * time.Second)
		}
		want(w, "the servers", w.statuses(), nil)
	})
}

func TestWaitingDeletionSparesANewServerOfTheSameName(t *testing.T) {
	inWorld(t, func(w *world) {
		node := w.join(w.add("a", ourUID))
		w.start()
		w.intercept(1, call(http.MethodDelete, ""), answer(http.StatusLocked, "locked"))
		w.Must(w.remove(node))
		w.Edit(func(s *fakehcloud.State) { s.Remove(s.Servers[0].ID) })
		w.join(w.add("a", ourUID))
		w.run(time.Minute)
		want(w, "the servers", w.statuses(), []string{"running"})
	})
}

func TestProtectedServerIsNotDrained(t *testing.T) {
	inWorld(t, func(w *world) {
		protected, other := w.join(w.add("a", ourUID)), w.join(w.add("b", ourUID))
		w.start()
		w.editFirst(func(s *schema.Server) { s.Protection.Delete = true })
		w.wantText(w.remove(protected), "(protected)")
		want(w, "the target", w.target(), 2)
		w.run(time.Minute)
		checker := w.g.(cloudprovider.RemovalChecker)
		w.wantText(checker.CheckRemoval([]*corev1.Node{protected}), "a is protected")
		w.Must(checker.CheckRemoval([]*corev1.Node{other}))
	})
}
