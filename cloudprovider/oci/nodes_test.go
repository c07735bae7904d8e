package oci

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/oci/fakeoci"
)

func (w *world) wantGroupOf(node *corev1.Node, want string) {
	w.Helper()
	var got string
	group, err := w.provider.NodeGroupForNode(w.Ctx, node)
	if group != nil {
		got = group.Name()
	}
	if err != nil || got != want {
		w.Errorf("node %s is in group %q (%v), want %q", node.Name, got, err, want)
	}
}

func clearID(node *corev1.Node) { node.Spec.ProviderID = "" }

func TestNodeIsFoundHoweverItNamesItsInstance(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.add("a", 4)
		var nodes []*corev1.Node
		for n, instance := range pool.Instances {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: instance.Name + "-host"}}
			switch dot := strings.LastIndexByte(instance.ID, '.'); n {
			case 0:
				node.Spec.ProviderID = instance.ID
			case 1:
				node.Spec.ProviderID = "oci://" + instance.ID
			case 2:
				node.Labels = map[string]string{"instance-id_prefix": instance.ID[:dot], "instance-id_suffix": instance.ID[dot+1:]}
			case 3:
				node.Annotations = map[string]string{instanceAnnotation: instance.ID}
			}
			w.Must(errors.Join(w.Store.Delete(nodeOf(instance)), w.Store.Add(node)))
			nodes = append(nodes, node)
		}
		w.start()
		w.loop()
		w.loop()
		for _, node := range nodes {
			w.wantGroupOf(node, "a")
		}
		if instances := w.instances(pool); instances[0].ID != nodes[0].Spec.ProviderID || instances[1].ID != nodes[1].Spec.ProviderID {
			w.Errorf("the instances are %v, and lack their Nodes' own IDs", instances)
		}
		if calls := w.calls("ListVnic", "GetVnic"); len(calls) > 0 {
			w.Errorf("%d calls looked for addresses", len(calls))
		}
	})
}

func TestNodeOutsideThePoolsHasNoGroupAndMayExist(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.add("a", 1)
		w.start()
		calls := len(w.Calls)
		for id, meta := range map[string]metav1.ObjectMeta{
			"ocid1.instance.oc1.phx.unlisted": {Name: "unlisted"},
			"ocid1.instance.oc1.phx.own":      {Name: "own", Labels: map[string]string{"oci.oraclecloud.com/node.info.byon": "true"}},
			"ocid1.virtualnode.oc1.phx.a":     {Name: "virtual"},
			"ocid1.instance.oc1.phx.detached": {Name: "detached", Annotations: map[string]string{poolAnnotation: pool.ID}},
		} {
			node := &corev1.Node{ObjectMeta: meta, Spec: corev1.NodeSpec{ProviderID: id}}
			w.wantGroupOf(node, "")
			if _, err := w.provider.HasInstance(w.Ctx, node); !errors.Is(err, cloudprovider.ErrNotImplemented) {
				w.Errorf("HasInstance(%s) gave %v", node.Name, err)
			}
		}
		if len(w.Calls) > calls {
			w.Errorf("unknown nodes caused %d calls", len(w.Calls)-calls)
		}
	})
}

func TestEveryMemberThatCountsInTheSizeIsListed(t *testing.T) {
	const running, creating, deleting = cloudprovider.InstanceRunning, cloudprovider.InstanceCreating, cloudprovider.InstanceDeleting
	runBoth(t, func(w *world) {
		states := map[string]cloudprovider.InstanceState{
			"ACTIVE": running, "FAILING": running, "INACTIVE": running, "CREATING": creating, "UPDATING": creating, "DELETING": deleting,
		}
		gone := "DELETED"
		if w.kind == fakeoci.InstancePool {
			gone = "Terminated"
			states = map[string]cloudprovider.InstanceState{
				"Running": running, "RUNNING": running, "Stopping": running, "STOPPED": running, "Moving": running,
				"Provisioning": creating, "STARTING": creating, "Terminating": deleting,
			}
		}
		w.PageSize = 3
		pool := w.add("a", 0)
		var want []cloudprovider.Instance
		for text, state := range states {
			instance := w.AddInstance(pool)
			instance.State = text
			want = append(want, cloudprovider.Instance{ID: instance.ID, State: state})
		}
		w.AddInstance(pool).State = gone
		pool.Resize(len(states) - 1)
		w.start()
		if diff := cmp.Diff(want, w.instances(pool)); diff != "" {
			w.Errorf("instances (-want +got):\n%s", diff)
		}
	})
}

func TestNodeErrorFailsOnlyAnInstanceWithoutANode(t *testing.T) {
	run(t, fakeoci.NodePool, func(w *world) {
		pool := w.add("a", 3)
		for _, instance := range pool.Instances {
			instance.Error = fakeoci.OutOfCapacity()
		}
		w.editNode(pool.Instances[1].Address, clearID)
		w.Must(w.Store.Delete(nodeOf(pool.Instances[2])))
		w.start()
		failed := w.wantFailed(pool, 1, cloudprovider.OutOfResources, "OutOfCapacity")
		if failed[0].ID != pool.Instances[2].ID {
			w.Errorf("instance %s has failed, though it has a Node", failed[0].ID)
		}
		w.Must(w.remove(pool, failed...))
		w.wantHistory(pool, 3, 2)
	})
}

func TestNodeOfAnInstancePoolGetsWhatItLacks(t *testing.T) {
	for _, dryRun := range []bool{false, true} {
		run(t, fakeoci.InstancePool, func(w *world) {
			w.options.DryRun = dryRun
			pool := w.add("a", 3)
			w.Must(w.Store.Delete(nodeOf(pool.Instances[2])))
			w.Must(w.Store.Add(nodeOf(&fakeoci.Instance{Address: "10.9.9.9"})))
			prefixed := w.editNode(pool.Instances[0].Address, func(node *corev1.Node) {
				node.Spec.ProviderID = "oci://" + node.Spec.ProviderID
				node.Labels = map[string]string{corev1.LabelTopologyZone: "own"}
			})
			bare := w.editNode(pool.Instances[1].Address, clearID)
			w.start()
			for range 3 {
				w.loop()
			}
			w.wantGroupOf(w.node(bare.Name), "a")
			w.wantGroupOf(w.node("10.9.9.9"), "")
			if calls := len(w.calls("GetVnic")); calls != 2 {
				w.Errorf("%d VNICs were read, want one for each instance that no Node names", calls)
			}
			node := w.node(prefixed.Name)
			if node.Spec.ProviderID != prefixed.Spec.ProviderID || node.Labels[corev1.LabelTopologyZone] != "own" {
				w.Errorf("a Node's own values were replaced: %v", node)
			}
			want := bare.DeepCopy()
			if !dryRun {
				want.Spec.ProviderID = pool.Instances[1].ID
				want.Annotations = map[string]string{
					instanceAnnotation: pool.Instances[1].ID, poolAnnotation: pool.ID, compartmentAnnotation: fakeoci.Compartment,
				}
				want.Labels = map[string]string{
					"topology.kubernetes.io/zone": "PHX-AD-1", "failure-domain.beta.kubernetes.io/zone": "PHX-AD-1",
					"node.kubernetes.io/instance-type": smallShape, "beta.kubernetes.io/instance-type": smallShape,
				}
			}
			if diff := cmp.Diff(want, w.node(bare.Name)); diff != "" {
				w.Errorf("with dry run %v (-want +got):\n%s", dryRun, diff)
			}
		})
	}
}

func TestInstanceThatMayHaveANodeIsNotDeletedAsUnregistered(t *testing.T) {
	for name, prepare := range map[string]func(*world, *fakeoci.Instance){
		"its address cannot be read": func(w *world, instance *fakeoci.Instance) {
			w.editNode(instance.Address, clearID)
			w.fail("GetVnic", denied)
		},
		"a dead, older Node has its address": func(w *world, instance *fakeoci.Instance) {
			w.editNode(instance.Address, func(node *corev1.Node) {
				clearID(node)
				node.Status.Conditions = nil
			})
		},
		"a Node has its name": func(w *world, instance *fakeoci.Instance) {
			named := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: instance.Name + ".example.com"}}
			w.Must(errors.Join(w.Store.Delete(nodeOf(instance)), w.Store.Add(named)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, fakeoci.InstancePool, func(w *world) {
				pool := w.add("a", 1)
				w.name(pool.ID)
				prepare(w, pool.Instances[0])
				w.start()
				w.wantGroupOf(w.Store.List()[0].(*corev1.Node), "")
				w.WantError(w.remove(pool, w.instances(pool)...), "is not removed")
				w.wantHistory(pool, 1)
			})
		})
	}
}

func TestInstanceThatNeverRegistersIsDeletedBesideAForeignNode(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.add("a", 2)
		w.Must(errors.Join(w.Store.Delete(nodeOf(pool.Instances[0])), w.Store.Add(nodeOf(&fakeoci.Instance{Address: "10.9.9.9"}))))
		w.start()
		w.loop()
		w.Must(w.remove(pool, w.instances(pool)[0]))
		w.wantHistory(pool, 2, 1)
	})
}

func TestDiscoveredInstancePoolWithoutNodesLosesOnlyWhatWeOrdered(t *testing.T) {
	run(t, fakeoci.InstancePool, func(w *world) {
		pool := w.AddPool(w.kind, "theirs", smallShape, 1)
		pool.Tags["scaled"] = "yes"
		w.start()
		w.WantError(w.remove(pool, w.instances(pool)...), "another cluster")
		w.Must(w.group(pool).IncreaseSize(w.Ctx, 1))
		w.Settle(pool)
		w.loop()
		instances := w.instances(pool)
		w.WantError(w.remove(pool, instances[0]), "another cluster")
		w.Must(w.remove(pool, instances[1]))
		w.wantHistory(pool, 1, 2, 1)
	})
}
