package clusterapi

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func (w *world) addMachineWithID(g address, providerID string) address {
	machine := w.addMachine(g)
	w.edit(machine, fields{"spec": fields{"providerID": providerID}})
	return machine
}

func pointTo(node *corev1.Node, machine address) *corev1.Node {
	node.Annotations = map[string]string{"cluster.x-k8s.io/cluster-namespace": machine.namespace, "cluster.x-k8s.io/machine": machine.name}
	return node
}

func TestShortIDsCountOnlyIfUniqueInTheSelectedClusters(t *testing.T) {
	run(t, func(w *world) {
		a, _ := w.add(deployments, "a", 0)
		b, _ := w.add(deployments, "b", 0)
		w.addMachineWithID(a, "cloud://east/1")
		w.addMachineWithID(b, "cloud://west/1")
		w.addMachineWithID(a, "cloud://east/2")
		w.addMachineWithID(b, "cloud://west/2")
		w.addMachineWithID(a, "cloud://east/3")
		w.addMachineWithID(a, "azure:///virtualMachineScaleSets/a/virtualMachines/5")
		w.cluster = "other"
		foreign, _ := w.add(pools, "foreign", 0)
		w.addMachineWithID(foreign, "cloud://north/3")
		w.edit(foreign, fields{"spec": fields{"providerIDList": []string{"cloud://north/3", "cloud://north/4"}}})
		w.options.AutoDiscoverySpecs = []string{"clusterapi:clusterName=prod"}
		w.start()
		for id, place := range map[string]string{
			"cloud://east/1": "a true",
			"cloud://west/1": "b true",
			"cloud:///2":     "none unknown",
			"cloud:///3":     "a true",
			"cloud:///4":     "none unknown",
			"azure:///virtualMachineScaleSets/b/virtualMachines/5": "none unknown", "": "none unknown",
		} {
			want(w, "place of "+id, w.placeOf(cloudprovider.Instance{ID: id}.Node()), place)
		}
	})
}

func TestAnInstanceHasItsNodesOwnID(t *testing.T) {
	for _, resource := range []string{deployments, pools} {
		run(t, func(w *world) {
			g, nodes := w.add(resource, "a", 1)
			node := w.register(nodes[0].Name, "CLOUD:////"+nodes[0].Name)
			w.start()
			want(w, "place", w.placeOf(node), "a true")
			want(w, "instances", w.instances(g), []cloudprovider.Instance{{ID: node.Spec.ProviderID}})
		})
	}
}

func TestANodeThatJoinsBeforeItsNodeRefCountsOnce(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(deployments, "a", 0)
		w.setReplicas(g, 2)
		w.addMachineWithID(g, "cloud://1")
		second := w.addMachine(g)
		w.start()
		unregistered := w.instances(g)[0].Node()
		w.register("by-id", "cloud://1")
		pointTo(w.register("by-annotation", "cloud://2"), second)
		w.refresh()
		want(w, "instances", w.instances(g), []cloudprovider.Instance{{ID: "cloud://1"}, {ID: "cloud://2"}})
		w.WantError(w.deleteNodes(g, unregistered), "node by-id")
		want(w, "marked", w.marked(), nil)
	})
}

func TestMachineStates(t *testing.T) {
	const failed, pending = "failed-machine-default_m01", "pending-machine-default_m01"
	nodeRef := fields{"name": "gone"}
	for i, c := range []struct {
		status          fields
		deleting, noted bool
		want            cloudprovider.Instance
	}{
		{want: cloudprovider.Instance{ID: pending, State: cloudprovider.InstanceCreating}},
		{status: fields{"nodeRef": nodeRef}, want: cloudprovider.Instance{ID: "cloud://1"}},
		{deleting: true, want: cloudprovider.Instance{ID: "deleting-machine-default_m01", State: cloudprovider.InstanceDeleting}},
		{
			status:   fields{"failureMessage": "oops"},
			deleting: true,
			want:     cloudprovider.Instance{ID: failed, State: cloudprovider.InstanceDeleting},
		},
		{status: fields{"failureMessage": "oops", "nodeRef": nodeRef}, want: cloudprovider.Instance{ID: failed}},
		{status: fields{"failureMessage": "oops", "phase": "Failed"}, want: cloudprovider.Instance{
			ID:      failed,
			State:   cloudprovider.InstanceCreating,
			Failure: &cloudprovider.Failure{Class: cloudprovider.OtherFailure, Code: "ProvisioningFailed", Message: "oops"},
		}},
		{
			status: fields{"failureMessage": "oops", "phase": "Provisioning"},
			noted:  true,
			want:   cloudprovider.Instance{ID: pending, State: cloudprovider.InstanceCreating},
		},
		{
			status: fields{"deprecated": fields{"v1beta1": fields{"failureMessage": "oops"}}},
			noted:  true,
			want:   cloudprovider.Instance{ID: pending, State: cloudprovider.InstanceCreating},
		},
	} {
		run(t, func(w *world) {
			g, _ := w.add(deployments, "a", 0)
			w.setReplicas(g, 1)
			machine := w.addMachineWithID(g, "cloud://1")
			if w.setStatus(machine, c.status); c.deleting {
				w.beginDeletion(machine)
			}
			w.start()
			want(w, fmt.Sprint("instances of case ", i), w.instances(g)[0], c.want)
			want(w, "a replacement is awaited", len(w.instances(g)) == 2, c.deleting)
			want(w, "place of the instance", w.placeOf(c.want.Node()), fmt.Sprint("a ", !c.deleting))
			if c.noted {
				w.WantLogged(1, "Machine m01", "oops")
			}
			w.Must(w.deleteNodes(g, c.want.Node()))
			want(w, "replicas lowered", w.replicas(g) == 0, !c.deleting)
		})
	}
}

func TestAMachineWithoutAnIDIsFoundByItsNodeRef(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(machineSets, "a", 0)
		w.setStatus(w.addMachine(g), fields{"nodeRef": fields{"name": "here"}})
		w.setStatus(w.addMachine(g), fields{"nodeRef": fields{"name": "missing"}})
		w.setStatus(w.addMachine(g), fields{"nodeRef": fields{"name": "odd", "kind": "Pod"}})
		w.register("here", "cloud://1")
		w.register("odd", "cloud://2")
		w.start()
		want(w, "instances", w.instances(g), []cloudprovider.Instance{
			{ID: "cloud://1"}, {ID: "pending-machine-default_m02"}, {ID: "pending-machine-default_m03"},
		})
	})
}

func TestAnInstanceIsGoneOnlyIfItsMachineWouldBeSeen(t *testing.T) {
	run(t, func(w *world) {
		_, nodes := w.add(deployments, "a", 3)
		controlPlane := w.boot(w.create(machines, "control-plane", nil))
		w.remove(w.machineOf(pointTo(nodes[1], w.machineOf(nodes[1]))))
		w.remove(w.machineOf(nodes[2]))
		elsewhere := pointTo(w.register("elsewhere", "cloud://elsewhere"), address{machines, "unwatched", "m"})
		w.options.AutoDiscoverySpecs = []string{"clusterapi:namespace=default"}
		w.start()
		for node, place := range map[*corev1.Node]string{
			nodes[0]: "a true", nodes[1]: "none false", nodes[2]: "none unknown", controlPlane: "none true", elsewhere: "none unknown",
		} {
			want(w, "place of "+node.Name, w.placeOf(node), place)
		}
		want(w, "log", w.Logs(), "")
	})
}
