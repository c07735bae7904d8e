package oci

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/oci/fakeoci"
)

func (w *world) wantGroups(want ...string) {
	w.Helper()
	var got []string
	for _, g := range w.provider.NodeGroups() {
		got = append(got, fmt.Sprintf("%s %d:%d", g.Name(), g.MinSize(), g.MaxSize()))
	}
	if !slices.Equal(got, want) {
		w.Errorf("the groups are %q, want %q", got, want)
	}
}

func TestDiscoveryPagesSkipsDeletedPoolsAndKeepsItsLastList(t *testing.T) {
	runBoth(t, func(w *world) {
		w.PageSize = 2
		w.discover("scaled=yes&team.name=ml", 1, 5)
		w.options.AutoDiscoverySpecs = append(w.options.AutoDiscoverySpecs, w.discovery("large=", 0, 50))
		w.add("one tag", 0)
		w.add("other case", 0).Tags["team.name"] = "ML"
		deleted := w.add("deleted", 0)
		deleted.Tags["large"] = ""
		deleted.LifecycleState = map[fakeoci.Kind]string{fakeoci.NodePool: "DELETED", fakeoci.InstancePool: "TERMINATING"}[w.kind]
		w.add("free-form", 0).Tags["team.name"] = "ml"
		w.add("defined", 0).DefinedTags = map[string]map[string]any{"team": {"name": "ml"}}
		both := w.add("both flags", 0)
		both.Tags = map[string]string{"scaled": "yes", "team.name": "ml", "large": ""}
		w.start()
		w.wantGroups("free-form 1:5", "defined 1:5", "both flags 0:50")

		clear(both.Tags)
		w.fail("List"+map[fakeoci.Kind]string{fakeoci.NodePool: "NodePools", fakeoci.InstancePool: "InstancePools"}[w.kind], broken)
		w.loopAfter(5 * time.Minute)
		w.wantGroups("free-form 1:5", "defined 1:5", "both flags 0:50")
		w.Intercept = nil
		w.loopAfter(staleTime)
		w.wantGroups("free-form 1:5", "defined 1:5")
	})
}

func TestTagsBoundOnlyNodePools(t *testing.T) {
	runBoth(t, func(w *world) {
		for _, tags := range [][2]string{{"2", " 20"}, {"two", "-1"}, {"12", "ten"}} {
			pool := w.add("a", 0)
			pool.Tags["minSize"] = tags[0]
			pool.Tags["maxSize"] = tags[1]
		}
		w.start()
		if w.kind == fakeoci.NodePool {
			w.wantGroups("a 2:20", "a 0:9", "a 12:12")
		} else {
			w.wantGroups("a 0:9", "a 0:9", "a 0:9")
		}
	})
}

func TestBadPoolsAffectOnlyThemselves(t *testing.T) {
	runBoth(t, func(w *world) {
		good, silent, unsized := w.add("good", 1), w.add("silent", 1), w.add("unsized", 1)
		unsized.GMC = true
		unsized.OKE.QuantityPerSubnet = new(1)
		missing := &fakeoci.Pool{ID: good.ID + "missing"}
		w.name(good.ID, silent.ID, unsized.ID, missing.ID)
		w.Intercept = func(call fakeoci.Call) fakeoci.Fault { return fakeoci.Fault{Hang: call.ID == silent.ID} }
		began := time.Now()
		w.start()
		w.loop()
		if took := time.Since(began); took != callDeadline+10*time.Second {
			w.Errorf("two refreshes, 10 s apart, took %v", took)
		}
		for pool, want := range map[*fakeoci.Pool]string{silent: "deadline", unsized: "cannot be scaled", missing: "404"} {
			_, err := w.group(pool).TargetSize(w.Ctx)
			w.WantError(err, want)
		}
		if n := strings.Count(w.Logs(), "NotAuthorizedOrNotFound"); n != 1 {
			w.Errorf("the missing pool was logged %d times", n)
		}
		w.Must(w.group(good).IncreaseSize(w.Ctx, 1))

		w.server.Edit(func(s *fakeoci.State) { s.Intercept = nil })
		w.loopAfter(retryTime)
		if len(w.instances(silent)) != 1 {
			w.Error("the silent pool has not recovered")
		}
	})
}

func TestRefreshFailsWhileNothingCanBeRead(t *testing.T) {
	for _, named := range []bool{false, true} {
		runBoth(t, func(w *world) {
			if pool := w.add("a", 0); named {
				w.name(pool.ID)
			}
			w.fail("", denied)
			p, err := w.NewProvider(w.Ctx)
			w.Must(err)
			w.WantError(p.Refresh(w.Ctx), "404 NotAuthorizedOrNotFound")
		})
	}
}

func TestQuietPoolsAreReadOnceAnIntervalAndThroughThrottling(t *testing.T) {
	runBoth(t, func(w *world) {
		var pool *fakeoci.Pool
		for range 20 {
			pool = w.add("a", 1)
		}
		w.start()
		calls := len(w.Calls)
		w.loopAfter(59 * time.Second)
		if shapes := len(w.calls("ListShapes")); shapes != 1 || len(w.Calls) > calls {
			w.Errorf("shapes were listed %d times, and a quiet loop made %d calls", shapes, len(w.Calls)-calls)
		}
		pool.Resize(3)
		faults := []fakeoci.Fault{throttled, broken}
		w.Intercept = func(call fakeoci.Call) (fault fakeoci.Fault) {
			if call.ID == pool.ID && len(faults) > 0 {
				fault, faults = faults[0], faults[1:]
			}
			return fault
		}
		w.loopAfter(5 * time.Minute)
		if instances := w.instances(pool); len(instances) != 3 {
			w.Errorf("the instances are %v, want three", instances)
		}
	})
}

func TestMembersAreListedInEachCompartmentThatMayHoldThem(t *testing.T) {
	for compartment, want := range map[string]int{"": 2, "moved": 3, "forbidden": 2} {
		t.Setenv("OCI_COMPARTMENT_ID", compartment)
		run(t, fakeoci.InstancePool, func(w *world) {
			pool := w.add("a", 3)
			pool.Launch.CompartmentId = new("launched")
			pool.Instances[1].Compartment = "launched"
			pool.Instances[2].Compartment = "moved"
			w.Intercept = func(call fakeoci.Call) fakeoci.Fault {
				return map[string]fakeoci.Fault{"forbidden": denied}[call.Query.Get("compartmentId")]
			}
			w.start()
			if got := len(w.provider.(*provider).Status(pool.ID).Machines); got != want {
				w.Errorf("with the compartment %q there are %d members, want %d", compartment, got, want)
			}
		})
	}
}
