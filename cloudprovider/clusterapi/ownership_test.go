package clusterapi

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// addElsewhere creates a deployment of another cluster, whose Nodes the provider cannot see.
func (w *world) addElsewhere(namespace, cluster string, size int) {
	w.namespace = namespace
	w.cluster = cluster
	_, nodes := w.add(deployments, "theirs", size)
	for _, node := range nodes {
		w.Must(w.Store.Delete(node))
	}
	w.namespace = "default"
	w.cluster = "prod"
}

func TestAnotherClustersGroupIsLeftOut(t *testing.T) {
	const ours = "MachineDeployment/default/ours"
	for name, c := range map[string]struct {
		flags  string
		setUp  func(*world)
		groups []string
	}{
		"beside ours": {groups: []string{ours}, setUp: func(w *world) {
			w.add(deployments, "ours", 1)
			w.addElsewhere("default", "other", 1)
		}},
		"beside ours, and empty": {groups: []string{ours}, setUp: func(w *world) {
			w.add(deployments, "ours", 1)
			w.addElsewhere("default", "other", 0)
		}},
		"the only group": {setUp: func(w *world) { w.addElsewhere("default", "other", 1) }},
		"the only group, while our control plane is a Machine": {setUp: func(w *world) {
			w.boot(w.create(machines, "control-plane", nil))
			w.addElsewhere("default", "other", 0)
		}},
		"the only group, while our Nodes name their cluster": {setUp: func(w *world) {
			w.register("n", "cloud://n").Annotations = map[string]string{
				"cluster.x-k8s.io/cluster-namespace": "unwatched", "cluster.x-k8s.io/cluster-name": "prod",
			}
			w.addElsewhere("default", "other", 0)
		}},
		"nothing tells two clusters apart": {setUp: func(w *world) {
			w.add(deployments, "ours", 0)
			w.addElsewhere("default", "other", 0)
		}},
		"a cluster of the same name": {flags: "clusterapi:clusterName=prod", groups: []string{ours}, setUp: func(w *world) {
			w.add(deployments, "ours", 1)
			w.addElsewhere("team", "prod", 0)
		}},
		"named by mistake": {flags: "clusterapi:clusterName=other", setUp: func(w *world) {
			w.add(deployments, "ours", 1)
			w.addElsewhere("default", "other", 1)
		}},
	} {
		run(t, func(w *world) {
			c.setUp(w)
			w.options.AutoDiscoverySpecs = strings.Fields(c.flags)
			w.start()
			want(w, name, w.ids(), c.groups)
			w.WantLogged(1, "left out", "theirs", "cluster")
		})
	}
}

func TestTheOnlyClusterGrowsButShrinksOnlyOnceANodeShowsItToBeOurs(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(deployments, "a", 0)
		w.options.AutoDiscoverySpecs = nil
		w.start()
		w.Must(w.group(g).IncreaseSize(w.Ctx, 2))
		w.addMachine(g)
		w.refresh()
		pending := w.instances(g)[0].Node()
		w.WantError(w.deleteNodes(g, pending), "clusterName")
		w.WantError(w.group(g).DecreaseTargetSize(w.Ctx, -1), "clusterName")
		want(w, "replicas", w.replicas(g), 2)

		node := w.boot(w.addMachine(g))
		w.refresh()
		w.Must(w.deleteNodes(g, node))
		w.remove(w.machineOf(node))
		w.Must(w.Store.Delete(node))
		w.refresh()
		w.Must(w.deleteNodes(g, pending))
		want(w, "replicas once the only Node has left again", w.replicas(g), 0)
	})
}

func TestAMachineIsNotRemovedAsUnregisteredIfANodeHasItsName(t *testing.T) {
	for name, status := range map[string]fields{
		"m01":         nil,
		"referred-to": {"nodeRef": fields{"name": "referred-to"}},
		"ip-10-0-0-1": {"addresses": []fields{{"type": "InternalDNS", "address": "ip-10-0-0-1"}}},
	} {
		for _, providerID := range []string{"", "another://form"} {
			run(t, func(w *world) {
				g, _ := w.add(deployments, "a", 0)
				w.setReplicas(g, 1)
				w.setStatus(w.addMachineWithID(g, "cloud://1"), status)
				w.start()
				unregistered := []*corev1.Node{w.instances(g)[0].Node()}
				w.register(name, providerID)
				w.refresh()
				w.WantError(w.deleteNodes(g, unregistered...), name)
				want(w, "replicas", w.replicas(g), 1)
				want(w, "marked", w.marked(), nil)
			})
		}
	}
}
