package core

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// randomOrders plans once for pools and pods drawn from the seed.
func randomOrders(t *testing.T, seed uint64, prepare func(*world)) (targets []int) {
	r := rand.New(rand.NewPCG(seed, 1))
	var pools []*pool
	for i := range 3 + r.IntN(4) {
		p := &pool{
			name:   fmt.Sprint("pool", i),
			max:    2 + r.IntN(12),
			size:   []string{cpuNode, cpuNode, "cpu=8 memory=64Gi"}[r.IntN(3)],
			labels: fmt.Sprint("zone=", i%2),
		}
		if r.IntN(3) == 0 {
			p.nodes = 1
			p.devices = draGPUs(2 + 2*r.IntN(2))
		}
		pools = append(pools, p)
	}
	scenario(t, func(w *world) {
		w.options.ScaleUp.Balancing.Enabled = r.IntN(3) == 0
		w.options.Limits.MaxNodes = []int{0, 12}[r.IntN(2)]
		w.options.ScaleUp.Balancing.IgnoredLabels = []string{poolLabel, "zone"}
		for i := range 3 + r.IntN(6) {
			name := fmt.Sprint("app", i)
			a := w.deploy(name, 1+r.IntN(8), fmt.Sprint("cpu=", 2+r.IntN(6)), fixture.Labelled("app="+name), []fixture.PodOption{
				fixture.Selecting(""),
				fixture.Selecting(fmt.Sprint("zone=", r.IntN(2))),
				fixture.Selecting(fmt.Sprint(poolLabel, "=pool", r.IntN(3))),
				fixture.Avoiding(corev1.LabelHostname, "app=app0"), fixture.Spreading("zone", "app="+name),
			}[r.IntN(5)])
			if r.IntN(4) == 0 {
				a.claim = new(gpus(1 + r.Int64N(2)))
			}
		}
		prepare(w)
		targets = w.targetsAfterOneLoop()
	}, pools...)
	return targets
}

func (w *world) targetsAfterOneLoop() (targets []int) {
	w.settle()
	time.Sleep(stepTime)
	w.loop()
	for _, p := range w.pools {
		targets = append(targets, p.target)
	}
	return targets
}

func TestReusedEstimatesChangeNoOrder(t *testing.T) {
	for seed := range uint64(40) {
		reused := randomOrders(t, seed, func(*world) {})
		// A DaemonSet with anti-affinity beyond its node turns reuse off. This one selects no pod, and so changes nothing else.
		afresh := randomOrders(t, seed, func(w *world) { w.daemonSet("wide", "", nil, fixture.Avoiding("zone", "app=none")) })
		if !slices.Equal(reused, afresh) {
			t.Errorf("seed %d: the targets are %v, and %v with every estimate made afresh", seed, reused, afresh)
		}
	}
}

func TestJudgingSizesTogetherChangesNoOrder(t *testing.T) {
	// jobs adds pods of many sizes. A toleration of its own, which no taint needs, has each judged by itself.
	jobs := func(seed uint64, apart bool) func(*world) {
		return func(w *world) {
			r := rand.New(rand.NewPCG(seed, 2))
			for i := range 25 {
				options := []fixture.PodOption{unschedulable, fixture.Labelled("app=job"), []fixture.PodOption{
					fixture.Selecting(""), fixture.Selecting("zone=0"), fixture.Avoiding(corev1.LabelHostname, "app=job"),
				}[r.IntN(3)]}
				if apart {
					options = append(options, fixture.Tolerating(fmt.Sprint("unused-", i)))
				}
				w.put(fixture.Pod(fmt.Sprint("job-", i), fmt.Sprintf("cpu=%d memory=%dGi", 1+r.IntN(18), 1+i*3), options...))
			}
		}
	}
	for seed := range uint64(20) {
		together, apart := randomOrders(t, seed, jobs(seed, false)), randomOrders(t, seed, jobs(seed, true))
		if !slices.Equal(together, apart) {
			t.Errorf("seed %d: the targets are %v, and %v with each pod judged by itself", seed, together, apart)
		}
	}
}

func TestManyDifferentPodsThatFitNowhereTakeTurns(t *testing.T) {
	// With this many groups, one loop has time for 250 such classes.
	pools := []*pool{cpuPool(0)}
	for i := range 99 {
		pools = append(pools, &pool{name: fmt.Sprint("full", i), size: cpuNode})
	}
	scenario(t, func(w *world) {
		for i := range 300 {
			w.put(fixture.Pod(fmt.Sprint("large-", i), fmt.Sprintf("cpu=%dm", 20_000+i), unschedulable))
		}
		judged := func() int {
			w.events = nil
			w.loop()
			return len(w.matching("NotTriggerScaleUp"))
		}
		if first, second := judged(), judged(); first != 300 || second != 250 {
			t.Errorf("two loops judged %d and %d pods, want all 300 and then 250", first, second)
		}
		judged()
		w.wantEvent("NotTriggerScaleUp", "large-0:")

		w.put(fixture.Pod("small", "cpu=1", unschedulable))
		w.loop()
		w.wantHistory(pools[0], 0, 1)

		roomy := &pool{name: "roomy", max: 300, size: "cpu=2100 memory=64Gi pods=300"}
		w.addPool(roomy)
		w.loop()
		w.loop()
		w.wantHistory(roomy, 0, 3)
		if got := judged(); got != 0 {
			t.Errorf("%d pods are still without help", got)
		}
	}, pools...)
}

func TestLoopThatRunsOutOfTimeActsAndServesTheRestLater(t *testing.T) {
	first, second := &pool{name: "first", max: 9, size: cpuNode}, &pool{name: "second", max: 9, size: cpuNode}
	scenario(t, func(w *world) {
		w.options.ScaleUp.RoundBudget = -1 // virtual time stands still while the loop computes
		large := w.deploy("large", 2, "cpu=12", fixture.Selecting(poolLabel+"=first"))
		small := w.deploy("small", 3, "cpu=9", fixture.Selecting(poolLabel+"=second"))
		w.settle()
		time.Sleep(stepTime)
		w.loop()
		w.wantHistory(first, 0, 2)
		w.wantHistory(second, 0)
		w.run(3 * time.Minute)
		w.wantHistory(first, 0, 2)
		w.wantHistory(second, 0, 3)
		w.wantRunning(large, 2)
		w.wantRunning(small, 3)
	}, first, second)
}

func TestTeamsWithGroupsOfTheirOwnGetWhatEachWouldAlone(t *testing.T) {
	const teams, zones = 4, 2
	orders := func(seed uint64, present func(team int) bool) (targets []int) {
		r := rand.New(rand.NewPCG(seed, 3))
		var pools []*pool
		for i := range teams * zones {
			pools = append(pools, &pool{
				name: fmt.Sprint("pool", i), max: 2 + r.IntN(6), size: fmt.Sprintf("cpu=%d memory=64Gi", 8+i),
				labels: fmt.Sprint("team=", i/zones, " zone=", i%zones),
			})
		}
		scenario(t, func(w *world) {
			for i := range 2 * teams {
				name, replicas, requests := fmt.Sprint("app", i), 1+r.IntN(8), fmt.Sprint("cpu=", 2+r.IntN(6))
				rule := []fixture.PodOption{
					fixture.Tolerating("unused"), fixture.Avoiding(corev1.LabelHostname, "app="+name), fixture.Spreading("zone", "app="+name),
				}[r.IntN(3)]
				if present(i / 2) {
					w.deploy(name, replicas, requests, fixture.Labelled("app="+name), fixture.Selecting(fmt.Sprint("team=", i/2)), rule)
				}
			}
			targets = w.targetsAfterOneLoop()
		}, pools...)
		return targets
	}
	for seed := range uint64(10) {
		var alone []int
		for team := range teams {
			alone = append(alone, orders(seed, func(other int) bool { return other == team })[team*zones:][:zones]...)
		}
		if together := orders(seed, func(int) bool { return true }); !slices.Equal(together, alone) {
			t.Errorf("seed %d: the targets are %v, and %v with each team alone", seed, together, alone)
		}
	}
}
