package verdacloud

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/fakeverda"
)

const (
	oldHostname = "train-vm-fin-03-42"
	oldID       = "verdacloud://FIN-03/" + oldHostname
)

// register adds a Node that is not Ready.
func (w *world) register(name, providerID string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Now()}}
	node.Spec.ProviderID = providerID
	w.Must(w.Store.Add(node))
	return node
}

func TestTwoClustersWithOneGroupNameLeaveEachOtherAlone(t *testing.T) {
	for _, names := range [][2]string{{"", ""}, {"", "prod"}, {"prod", ""}, {"prod", "prod"}} {
		run(t, func(w *world) {
			w.clusterName = names[0]
			w.start()
			theirs := w.grow(1)[0]
			w.Set(func(s *fakeverda.Switches) { s.ListLag = time.Minute })
			w.order(1)
			before := w.Leftovers()
			w.Must(w.p.Close(w.Ctx))

			w.clusterName = names[1]
			w.clusterUID = otherUID
			w.Store = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
			w.start()
			w.wantTarget(0)
			w.loopFor(time.Hour)
			w.wantStates()
			if w.g.DeleteNodes(w.Ctx, []*corev1.Node{cloudprovider.Instance{ID: theirs.Spec.ProviderID}.Node()}) == nil {
				w.Errorf("with the names %q, the other cluster's VM was accepted for deletion", names)
			}
			w.Equal("objects at Verda", w.Leftovers(), before)
		})
	}
}

func TestUntaggedVMIsAdoptedOnceItHasANode(t *testing.T) {
	for name, tags := range map[string][]fakeverda.Tag{"untagged": nil, "an earlier name": {{Key: clusterTag, Value: "old"}}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.clusterName = ""
				w.AddInstance(fakeverda.Instance{Hostname: oldHostname, Created: time.Now(), Tags: tags})
				w.start()
				w.wantTarget(0)
				node := w.register(oldHostname, oldID)
				w.loopFor(2 * time.Minute)
				w.wantTarget(1)

				w.Must(w.Store.Delete(node))
				w.start()
				w.wantTarget(1)
			})
		})
	}
}

func TestDryRunTagsNothing(t *testing.T) {
	run(t, func(w *world) {
		w.AddInstance(fakeverda.Instance{Hostname: oldHostname})
		w.register(oldHostname, oldID)
		w.dryRun = true
		w.start()
		w.loopFor(sweepInterval)
		w.wantTarget(1)
		w.Equal("tags", w.Instances()[0].Tags, []fakeverda.Tag(nil))
	})
}

func TestNodeProvesNothingAboutAnotherVMOfItsName(t *testing.T) {
	for name, vms := range map[string][]time.Duration{"a later VM": {time.Hour}, "two VMs": {0, 0}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.register(oldHostname, oldID)
				for _, delay := range vms {
					time.Sleep(delay)
					w.AddInstance(fakeverda.Instance{Hostname: oldHostname, Created: time.Now()})
				}
				w.start()
				w.wantTarget(0)
			})
		})
	}
}

func TestVMWhoseNodeMatchesByNameIsNotDeletedAsUnregistered(t *testing.T) {
	for name, providerID := range map[string]string{oldHostname: "", oldHostname + ".example.com": "k3s://a"} {
		run(t, func(w *world) {
			w.AddInstance(fakeverda.Instance{Hostname: oldHostname, Tags: ourTags()})
			w.start()
			unregistered := w.instances()[0].Node()
			node := w.register(name, providerID)
			w.loopAfter(time.Second)
			if w.g.DeleteNodes(w.Ctx, []*corev1.Node{unregistered}) == nil {
				w.Errorf("the VM of node %s was deleted as unregistered", name)
			}
			w.Must(w.g.DeleteNodes(w.Ctx, []*corev1.Node{node}))
			w.loopAfter(time.Second)
			w.Equal("status after the drained node's deletion", w.Instances()[0].Status, "deleting")
		})
	}
}
