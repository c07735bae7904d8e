package clusterapi

import (
	"net/http"
	"testing"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func TestAFailedLookUpFailsTheDeletion(t *testing.T) {
	for _, call := range []string{readGroup, "list machinesets", "list machines", "get machines", "update machines"} {
		run(t, func(w *world) {
			g, nodes := w.add(deployments, "a", 2)
			w.start()
			if call == "update machines" {
				w.next(call, nil) // so that there is a mark to take off again
			}
			w.next(call, refuse(http.StatusInternalServerError))
			w.WantError(w.deleteNodes(g, nodes...), "Internal Server Error")
			want(w, "replicas", w.replicas(g), 2)
			want(w, "marked", w.marked(), nil)
		})
	}
}

func TestARepeatedDeletionLowersOnceEvenAfterARestart(t *testing.T) {
	run(t, func(w *world) {
		g, nodes := w.add(deployments, "a", 4)
		w.start()
		w.Must(w.deleteNodes(g, nodes[0]))
		w.start()
		want(w, "state", w.instances(g)[0].State, cloudprovider.InstanceDeleting)
		w.Must(w.deleteNodes(g, nodes[:2]...))
		want(w, "replicas", w.replicas(g), 2)
		w.beginDeletion(w.machineOf(nodes[0]))
		w.Must(w.deleteNodes(g, nodes[:2]...))
		want(w, "replicas once Cluster API has begun", w.replicas(g), 2)
		want(w, "marked", w.marked(), []string{"m01", "m02"})
	})
}

func TestAMachineUpdateOutlastsAConflict(t *testing.T) {
	run(t, func(w *world) {
		g, nodes := w.add(deployments, "a", 1)
		w.start()
		machine := w.machineOf(nodes[0])
		w.next("update machines", preceded(func() { w.annotate(machine, fields{"theirs": "kept"}) }))
		w.Must(w.deleteNodes(g, nodes...))
		want(w, "marked", w.marked(), []string{"m01"})
		want(w, "the other annotation", w.read(machine).GetAnnotations()["theirs"], "kept")
	})
}

func TestAMachineThatOutlivesItsRemovalIsUnmarked(t *testing.T) {
	for _, next := range []func(*world, address){
		func(w *world, _ address) {
			w.start()
			want(w, "marked at first", w.marked(), []string{"m01", "m04"})
			w.refreshAfter(markGrace)
			want(w, "marked after the grace", w.marked(), []string{"m04"})
		},
		func(w *world, _ address) {
			w.options.DryRun = true
			w.start()
			w.refreshAfter(markGrace)
			want(w, "marked after a dry run", w.marked(), []string{"m01", "m04"})
		},
		func(w *world, g address) {
			w.refreshAfter(markGrace)
			want(w, "the survivor after the grace", w.placeOf(w.nodesIn(g)[0]), "a true")
			w.Must(w.deleteNodes(g, w.nodesIn(g)[2]))
			want(w, "marked after the next removal", w.marked(), []string{"m03", "m04"})
		},
	} {
		run(t, func(w *world) {
			g, nodes := w.add(deployments, "a", 4)
			w.annotate(w.machineOf(nodes[3]), fields{deleteMark: "by an operator"})
			w.start()
			w.Must(w.deleteNodes(g, nodes[0]))
			w.beginDeletion(w.machineOf(nodes[1]))
			w.refresh()
			want(w, "the survivor", w.placeOf(nodes[0]), "a false")
			next(w, g)
		})
	}
}

func TestAMarkStaysWhileClusterAPIIsSlow(t *testing.T) {
	run(t, func(w *world) {
		g, nodes := w.add(deployments, "a", 2)
		w.start()
		w.Must(w.deleteNodes(g, nodes[0]))
		w.refreshAfter(time.Hour)
		want(w, "marked", w.marked(), []string{"m01"})
	})
}

func TestARolloutHoldsScaleDownAlone(t *testing.T) {
	for revision, cause := range map[string]string{"2": "replacing MachineSet a-1", "two": "cannot be ruled out"} {
		run(t, func(w *world) {
			g, nodes := w.add(deployments, "a", 2)
			other, otherNodes := w.add(deployments, "other", 1)
			w.addMachine(g)
			w.setReplicas(g, 3)
			w.start()
			w.lag(true)
			newer, older := w.addRevision(g, revision, 1), address{machineSets, "default", "a-1"}
			w.WantError(w.deleteNodes(g, nodes[0]), cause)
			w.WantError(w.deleteNodes(g, w.instances(g)[2].Node()), cause)
			want(w, "marked", w.marked(), nil)
			w.Must(w.deleteNodes(other, otherNodes...))
			w.lag(false)

			w.edit(older, fields{"spec": fields{"replicas": 0}, "status": fields{"replicas": 1}})
			w.refresh()
			w.Must(w.group(g).IncreaseSize(w.Ctx, 1))
			want(w, "sizes", w.sizes(g), []int{0, 4, 9})
			w.WantError(w.checkRemoval(g, nodes[0]), cause)
			w.WantLogged(1, "on hold", "default/a", cause)
			w.setStatus(older, fields{"replicas": 0})
			w.annotate(newer, fields{revisionAnnotation: "10"})
			w.refresh()
			w.WantError(w.checkRemoval(g, nodes[0]), "unfilled order")
			w.addMachine(g)
			w.refresh()
			w.Must(w.checkRemoval(g, nodes[0]))
		})
	}
}

func TestAPoolShrinksOnlyWhereTheVictimCanBeChosen(t *testing.T) {
	ofKind := func(kind string) func(*world, address) {
		return func(w *world, g address) { w.editMachineSpec(g, fields{"infrastructureRef": fields{"kind": kind}}) }
	}
	for _, c := range []struct {
		edit   func(*world, address)
		reason string
	}{
		{ofKind("AzureMachinePool"), ""},
		{ofKind("AWSMachinePool"), "AWSMachinePool is not known to honor"},
		{ofKind("NewMachinePool"), "NewMachinePool is not known to honor"},
		{func(w *world, g address) {
			ofKind("NewMachinePool")(w, g)
			w.annotate(g, fields{"cluster-autoscaler.kubernetes.io/honors-delete-machine": "true"})
		}, ""},
		{func(w *world, g address) {
			ofKind("AzureMachinePool")(w, g)
			w.annotate(g, fields{"cluster.x-k8s.io/replicas-managed-by": "external-autoscaler"})
		}, "replicas-managed-by"},
		{func(w *world, g address) { w.remove(w.machinesIn(g)[1]) }, "without a Machine"},
	} {
		run(t, func(w *world) {
			g, nodes := w.add(pools, "a", 2)
			c.edit(w, g)
			w.start()
			want(w, "place", w.placeOf(nodes[1]), "a true")
			w.Must(w.group(g).IncreaseSize(w.Ctx, 1))
			if c.reason == "" {
				w.Must(w.group(g).DecreaseTargetSize(w.Ctx, -1))
				w.Must(w.deleteNodes(g, nodes[0]))
				w.Must(w.checkRemoval(g, nodes[1]))
				want(w, "replicas", w.replicas(g), 1)
				return
			}
			w.WantError(w.group(g).DecreaseTargetSize(w.Ctx, -1), c.reason)
			w.WantError(w.deleteNodes(g, nodes[0]), c.reason)
			want(w, "replicas", w.replicas(g), 3)
			want(w, "marked", w.marked(), nil)
			w.WantLogged(1, "default/a", c.reason)
			w.WantError(w.checkRemoval(g, nodes[0]), c.reason)
		})
	}
}

func TestAnyPoolsOrderIsWithdrawnWhileNoNodeCouldBeLost(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(pools, "a", 0)
		w.editMachineSpec(g, fields{"infrastructureRef": fields{"kind": "AWSMachinePool"}})
		w.start()
		w.Must(w.group(g).IncreaseSize(w.Ctx, 3))
		w.Must(w.group(g).DecreaseTargetSize(w.Ctx, -1))
		w.lag(true)
		w.boot(w.addMachine(g))
		w.listMembers(g)
		w.WantError(w.group(g).DecreaseTargetSize(w.Ctx, -1), "not known to honor")
		want(w, "replicas", w.replicas(g), 2)
	})
}

func TestAPendingMachineThatHasJustJoinedIsSpared(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(deployments, "a", 0)
		w.setReplicas(g, 1)
		machine := w.addMachine(g)
		w.start()
		w.boot(machine)
		w.WantError(w.deleteNodes(g, w.instances(g)[0].Node()), "pending-machine-default_m01")
		want(w, "replicas", w.replicas(g), 1)
	})
}
