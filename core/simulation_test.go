package core

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// Rapid's own default is a seed from the clock. The command line still wins.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

func TestSimulation(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		told := rapid.Custom(drawStory).Draw(r, "story")
		if trace, violations := play(t, told); len(violations) > 0 {
			r.Log(strings.Join(trace, "\n"))
			r.Fatal(violations[0])
		}
	})
}

func TestSimulationRepeatsItself(t *testing.T) {
	for seed := range 5 {
		told := rapid.Custom(drawStory).Example(seed)
		first, _ := play(t, told)
		second, _ := play(t, told)
		if diff := cmp.Diff(first, second); diff != "" || len(first) < 2 {
			t.Errorf("seed %d gave two traces:\n%s", seed, diff)
		}
	}
}

const (
	hardwareLabel = "example.com/hardware"
	strayNode     = "stray"
	allGPUs       = 8

	provisionTime = 5 * time.Minute
	startupTime   = 6 * time.Minute
	// recoveryTime is how long the cluster may take to come right once faults have stopped.
	recoveryTime = time.Hour
)

// simulation is a world in which a story's faults happen. The world's lock guards what calls change.
type simulation struct {
	*world
	transcript *transcript
	story      story
	stocks     []*stock
	apps       []*app
	// gpus has what each node's driver offers, and cordoned the nodes that the operator has cordoned.
	gpus     map[string]int
	cordoned sets.Set[string]
	broken   *brokenGroup
	// objects are the request, the buffer and the quota, until the faults stop.
	objects []batchObject
	wire
	oracle
}

// stock is a pool with what the simulation knows of it.
type stock struct {
	*pool
	// unreadAtStart is whether the pool could not be read as the process started.
	unreadAtStart bool
	// lastReadTarget is the target from before the pool became unreadable.
	lastReadTarget int
	hardware       hardware
	// The next node's driver offers half of its GPUs, for a minute or for good. Two of the latter would be a new shape.
	nextIsPartial, nextStaysPartial, hadPartial bool
	// resent tells an order that is sent again from a new one.
	resent string
	// shortSince is when the pool last had a node for all of its target.
	shortSince time.Time
}

// transcript collects what the fakes would fail a test for, so that rapid can shrink the story first.
type transcript struct {
	testing.TB
	began             time.Time
	trace, violations []string
}

func (t *transcript) note(format string, args ...any) {
	t.trace = append(t.trace, fmt.Sprintf("%8.3fs ", time.Since(t.began).Seconds())+fmt.Sprintf(format, args...))
}

func (t *transcript) Errorf(format string, args ...any) {
	t.note("VIOLATION "+format, args...)
	t.violations = append(t.violations, fmt.Sprintf(format, args...))
}

func play(t *testing.T, told story) (trace, violations []string) {
	synctest.Test(t, func(t *testing.T) {
		record := &transcript{TB: t, began: time.Now()}
		inWorld(record, func(w *world) {
			s := &simulation{world: w, transcript: record, story: told, gpus: map[string]int{}, cordoned: sets.New[string]()}
			s.setUp()
			s.step(stepTime)
			clear(s.startOn)
			for _, next := range told.Steps {
				record.note("%+v", next)
				faults[next.Fault](s, next.Which, next.Amount)
				s.scale(s.apps[next.App], next.Replicas)
				s.traps = append(s.traps, next.Trap)
				for range next.Loops {
					s.step(stepTime)
				}
			}
			for range 10 { // the last traps get their chance
				s.step(stepTime)
			}
			s.recover()
			if s.options.Moves.Enabled && len(s.stocks) > 1 {
				s.restUnderSteadyDemand()
				s.recover()
			}
			if told.Batch.Scarcity {
				s.starve()
			}
			s.checkShutdown()
		})
		trace = record.trace
		violations = record.violations
	})
	return trace, violations
}

func (s *simulation) setUp() {
	s.scaleDown()
	s.options.GroupDefaults.ProvisionTime = provisionTime
	s.options.GroupDefaults.StartupTime = startupTime
	s.options.Health.Backoff = config.Backoff{Initial: 2 * time.Minute, Max: 4 * time.Minute, Reset: time.Hour}
	s.options.ScaleDown.DelayAfterFailure = time.Minute
	s.options.Limits.MaxNodes = s.story.MaxNodesTotal
	s.ordersFail = true
	s.stopTime = time.Duration(s.story.StopSeconds) * time.Second
	applyOptions(&s.options, s.story.Options)
	if !s.options.Status.WriteConfigMap {
		s.denied = nil // the templates need some ConfigMap
	}
	s.initializedFor = map[string]*Autoscaler{}

	for i, spec := range s.story.Pools {
		p := &stock{hardware: spec.Hardware, shortSince: time.Now(), pool: &pool{
			name: fmt.Sprint(spec.Hardware, i), min: spec.Min, max: spec.Max, nodes: spec.Nodes, byTaint: s.story.ByTaint,
			size: cpuNode, labels: hardwareLabel + "=" + string(spec.Hardware), lag: time.Duration(spec.DriverLagMinutes) * time.Minute,
		}}
		if spec.Hardware != cpuOnly {
			p.size = gpuNode
			p.declares = eightGPUs
			p.started = func(node string) { s.startDriver(p, node) }
		}
		s.stocks = append(s.stocks, p)
		s.addPool(p.pool)
	}
	for i, spec := range s.story.Apps {
		a := s.deploy(fmt.Sprint("app", i), spec.Replicas, "cpu=1", fixture.Selecting(hardwareLabel+"="+string(spec.Hardware)))
		switch share := allGPUs / 4 * spec.Quarters; spec.Hardware {
		case cpuOnly:
			a.requests = fmt.Sprintf("cpu=%dm", 3500*spec.Quarters)
		case viaDRA:
			a.claim = new(gpus(int64(share)))
		case viaPlugins:
			a.requests = fmt.Sprint("nvidia.com/gpu=", share)
		}
		if spec.Protection == notEvictable {
			a.options = append(a.options, safeToEvict("false"), runsToAnEnd)
		}
		if spec.Minimum > 0 {
			s.makeGang(a, spec.Minimum)
		}
		s.apps = append(s.apps, a)
		// The first app starts with a pod on each of a pool's nodes, for the same reason as scale.
		if p := s.stocks[0]; i == 0 && p.hardware == spec.Hardware {
			for n := range p.nodes {
				s.startOn[fmt.Sprint(a.name, "-", n)] = fmt.Sprint(p.name, "-", n)
			}
		}
	}
	s.setUpBatch()
	s.setUpReplacement()
	if s.story.DaemonSet {
		s.daemonSet("agent", "cpu=100m", nil)
	}
}

// scale takes pods from the fullest nodes, which leaves several half empty and worth a drain.
func (s *simulation) scale(a *app, replicas int) {
	a.replicas = replicas
	for pods := s.podsOf(a); len(pods) > replicas; pods = s.podsOf(a) {
		s.removePod(slices.MaxFunc(pods, func(x, y *corev1.Pod) int {
			return len(s.podsOn(x.Spec.NodeName)) - len(s.podsOn(y.Spec.NodeName))
		}))
	}
}

func (s *simulation) stockOf(node *corev1.Node) *stock {
	return s.stocks[slices.IndexFunc(s.stocks, func(p *stock) bool { return p.name == node.Labels[poolLabel] })]
}

func (s *simulation) startDriver(p *stock, node string) {
	if !p.nextIsPartial {
		s.setGPUs(p, node, allGPUs)
		return
	}
	s.setGPUs(p, node, allGPUs/2)
	if !p.nextStaysPartial {
		s.after(time.Minute, func() { s.setGPUs(p, node, allGPUs) })
	}
	p.hadPartial = p.hadPartial || p.nextStaysPartial
	p.nextIsPartial = false
	p.nextStaysPartial = false
}

func (s *simulation) setGPUs(p *stock, node string, count int) {
	switch s.gpus[node] = count; {
	case s.node(node) == nil:
	case p.hardware == viaPlugins:
		s.editNode(node, func(node *corev1.Node) { offer(node, fmt.Sprint("nvidia.com/gpu=", count)) })
	case count == 0:
		s.publish(node)
	default:
		s.publish(node, fixture.GPUs(node, count))
	}
}

// destroy takes a machine away with whatever runs on it.
func (s *simulation) destroy(p *stock, name string) {
	for _, pod := range s.podsOn(name) {
		s.removePod(pod)
	}
	s.removeNode(name)
	delete(p.machines, name)
	delete(p.leaving, name)
}

// disruptionsAllowed is negative for an app without a budget.
func (s *simulation) disruptionsAllowed(i int) int {
	switch s.story.Apps[i].Protection {
	case spentBudget:
		return 0
	case oneAtATime:
		running := slices.DeleteFunc(s.podsOf(s.apps[i]), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
		return max(len(running)-s.apps[i].replicas+1, 0)
	}
	return -1
}

// step lets the cluster, then the autoscaler, take a turn, and checks the invariants after each.
func (s *simulation) step(length time.Duration) {
	if len(s.transcript.violations) > 0 {
		return
	}
	s.settle()
	for i, a := range s.apps {
		if allowed := s.disruptionsAllowed(i); allowed >= 0 {
			s.budget(a.name, int32(allowed))
		}
	}
	s.checkCluster()
	s.checkSteering()
	var outcome Outcome
	if s.revive() {
		synctest.Wait()
		s.beforeLoop()
		var err error
		outcome, err = s.autoscaler.RunOnce(s.ctx, time.Now())
		synctest.Wait()
		s.afterLoop(err)
	}
	s.kube.ClearActions()
	// As in Run, a loop that acted is soon followed by another, which meets its removals half done.
	if pause := s.story.PauseAfterActing; outcome.Acted && pause < length {
		defer s.step(length - pause)
		length = pause
	}
	time.Sleep(length)
	synctest.Wait()
}

// recover stops the faults, and waits until every pod that can run does, and every idle node has gone.
func (s *simulation) recover() {
	s.transcript.note("the faults stop")
	s.traps, s.landing = nil, nil
	for _, object := range s.objects {
		object.delete()
	}
	s.objects = nil
	for end := time.Now().Add(recoveryTime); len(s.transcript.violations) == 0; s.step(2 * stepTime) {
		s.settle()
		if problem := s.unsettled(); problem == "" {
			return
		} else if time.Now().After(end) {
			s.t.Errorf("recovery: %s, %v after the last fault", problem, recoveryTime)
		}
	}
}
