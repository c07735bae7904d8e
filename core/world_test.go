package core

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/snapshotz"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// world runs whole loops in virtual time, against a fake API server and cloud. The fakes assert the invariants
// whenever the autoscaler acts on them.
type world struct {
	t testing.TB
	// options apply from the next start. Scale-down is off unless a test turns it on.
	options config.Options
	logger  logr.Logger
	kube    *fake.Clientset
	dynamic *dynamicfake.FakeDynamicClient

	// mu guards the cloud and evictions, which drains reach from other goroutines.
	mu        sync.Mutex
	pools     []*pool
	apps      []*app
	startOn   map[string]string
	gangRules map[string]gangRule
	timers    []timer
	evicted   []policyv1.Eviction

	// Faults to inject.
	lookupErr       error
	refreshErr      error
	apiErr          func(k8stesting.Action) error
	denied          []string
	refuseEvictions bool
	stopTime        time.Duration
	// These say that the test expects so.
	ordersFail, loopsFail, panics bool
	foreignTaints                 int

	eventsMu sync.Mutex
	events   []string
	ordered  map[string]bool
	// drainingUntil follows from the events of the running process, by node.
	drainingUntil map[string]time.Time

	scheduler  *simulator.Snapshot
	autoscaler *Autoscaler
	registry   *prometheus.Registry
	snapshots  *snapshotz.Endpoint
	ctx        context.Context
	cancel     context.CancelFunc
	loopErr    error
}

type timer struct {
	at time.Time
	do func()
}

// scenario runs a test in a world with these pools.
func scenario(t *testing.T, test func(w *world), pools ...*pool) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { inWorld(t, test, pools...) })
}

// inWorld must run in a bubble.
func inWorld(t testing.TB, test func(w *world), pools ...*pool) {
	w := &world{t: t, options: config.Default(), startOn: map[string]string{}, ordered: map[string]bool{}}
	w.options.ScaleDown.Enabled = false
	w.kube = w.newAPIServer()
	w.dynamic = newCustomServer()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	defer w.stop()

	var err error
	factory := informers.NewSharedInformerFactory(w.kube, 0)
	w.scheduler, err = simulator.New(ctx, simulator.Sources{
		Informers: factory, DRA: true, DeviceTaintRules: true, OccupiedNode: func(pod *corev1.Pod) string { return pod.Spec.NodeName },
	})
	w.must(err)
	factory.Start(ctx.Done())
	synctest.Wait()
	for _, driver := range []string{fixture.NVIDIA, fixture.ComputeDomains, fixture.DraNet} {
		w.put(fixture.Class(driver))
	}
	for _, p := range pools {
		w.addPool(p)
	}
	test(w)
}

func (w *world) lock() (unlock func()) {
	w.mu.Lock()
	return w.mu.Unlock
}

func (w *world) addPool(p *pool) {
	p.w = w
	p.target = p.nodes
	p.history = []int{p.nodes}
	p.machines = map[string]time.Time{}
	p.leaving = map[string]bool{}
	w.pools = append(w.pools, p)
	for ; p.serial < p.nodes; p.serial++ {
		name := fmt.Sprint(p.name, "-", p.serial)
		p.machines[name] = time.Time{}
		p.join(name, time.Now().Add(-2*time.Hour), 0)
	}
}

func (w *world) after(d time.Duration, do func()) {
	if d == 0 {
		do()
		return
	}
	w.timers = append(w.timers, timer{time.Now().Add(d), do})
}

func (w *world) start() { w.must(w.launch(func(*Dependencies) {})) }

func (w *world) launch(rewire func(*Dependencies)) (err error) {
	w.ctx, w.cancel = context.WithCancel(klog.NewContext(context.Background(), w.logger))
	w.drainingUntil = map[string]time.Time{}
	w.registry = prometheus.NewRegistry()
	deps := Dependencies{
		Provider: cloud{w}, Kube: w.kube, Housekeeping: w.kube, Watcher: w.kube, Dynamic: w.dynamic,
		Informers: informers.NewSharedInformerFactory(w.kube, 0), Recorder: recorder{w}, Metrics: w.registry, Snapshots: w.snapshots,
	}
	rewire(&deps)
	if w.autoscaler, err = New(w.ctx, w.options, deps); err != nil {
		w.cancel()
	}
	return err
}

// stop ends the process as SIGTERM does. The next step starts another.
func (w *world) stop() {
	if w.autoscaler != nil {
		w.cancel()
		w.autoscaler.stop(w.ctx)
		w.autoscaler = nil
	}
}

// settle lets everything but the autoscaler take a turn.
func (w *world) settle() {
	synctest.Wait()
	unlock := w.lock()
	due := w.timers
	w.timers = nil
	for _, timer := range due {
		w.after(max(time.Until(timer.at), 0), timer.do)
	}
	for _, p := range w.pools {
		p.reconcile()
	}
	w.runControllers()
	unlock()
	w.runScheduler()
	synctest.Wait()
}

const stepTime = 20 * time.Second

func (w *world) loop() {
	w.t.Helper()
	if w.autoscaler == nil {
		w.start()
	}
	w.settle()
	_, w.loopErr = w.autoscaler.RunOnce(w.ctx, time.Now())
	if w.loopErr != nil && !w.loopsFail {
		w.t.Fatalf("the loop failed: %v", w.loopErr)
	}
	w.kube.ClearActions()
	w.checkTaints()
	if panics := w.panicsByKind(); len(panics) > 0 && !w.panics {
		w.t.Fatalf("panics were contained: %v", panics)
	}
}

// panicsByKind reads the one counter, since gathering all would take longer than a loop.
func (w *world) panicsByKind() map[string]float64 {
	registry, counts := prometheus.NewRegistry(), map[string]float64{}
	registry.MustRegister(w.autoscaler.metrics.Panics)
	families, err := registry.Gather()
	w.must(err)
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			counts[sample.GetLabel()[0].GetValue()] = sample.GetCounter().GetValue()
		}
	}
	return counts
}

// checkTaints asserts that each node with the deletion taint is being drained, or may be the cloud's to take.
func (w *world) checkTaints() {
	synctest.Wait()
	defer w.lock()()
	w.eventsMu.Lock()
	defer w.eventsMu.Unlock()
	orphans := 0
	for _, p := range w.pools {
		for name := range p.machines {
			node := w.node(name)
			if node == nil || !taints.Has(node, taints.Deletion) || p.leaving[name] || p.keepsNodes ||
				time.Now().Before(w.drainingUntil[name]) {
				continue
			}
			requested, _ := time.Parse(time.RFC3339, node.Annotations[cloudprovider.DeletionRequestedAnnotation])
			if time.Since(requested) > 6*time.Minute {
				orphans++
			}
		}
	}
	if orphans > w.foreignTaints && w.apiErr == nil && w.loopErr == nil {
		w.t.Errorf("%d nodes are tainted, and nothing is removing them", orphans)
	}
}

// run makes a loop every 20 seconds, or 30 loops over a longer time.
func (w *world) run(d time.Duration) {
	w.t.Helper()
	step := max(stepTime, d/30)
	for range (d + step - 1) / step {
		w.loop()
		time.Sleep(step)
	}
	w.settle()
}

// scaleDown turns scale-down on, with timers of a minute.
func (w *world) scaleDown() {
	w.options.ScaleDown.Enabled = true
	w.options.ScaleDown.DelayAfterAdd = 0
	w.options.ScaleDown.RecheckTimeout = time.Minute
	w.options.GroupDefaults.UnneededTime = time.Minute
}

// resize is an operator's change of a pool's target. It takes the newest machines away.
func (w *world) resize(p *pool, target int) {
	for i := p.serial - 1; len(p.machines) > target; i-- {
		name := fmt.Sprint(p.name, "-", i)
		for _, pod := range w.podsOn(name) {
			w.removePod(pod)
		}
		w.removeNode(name)
		delete(p.machines, name)
	}
	p.target = target
	p.history = append(p.history, target)
}

func (w *world) template(p *pool) *cacontext.TemplateNodeInfo {
	template, _ := w.autoscaler.TemplateNodeInfoRegistry.GetNodeInfo(p.ID())
	return template
}

// metric returns a series, written as in "waiting_nodes_count id-gpu devices" with label values in order of name.
func (w *world) metric(series string) float64 {
	families, err := w.registry.Gather()
	w.must(err)
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			id := strings.TrimPrefix(family.GetName(), "cluster_autoscaler_")
			for _, label := range sample.GetLabel() {
				id += " " + label.GetValue()
			}
			if id == series {
				return sample.GetGauge().GetValue() + sample.GetCounter().GetValue() + float64(sample.GetHistogram().GetSampleCount())
			}
		}
	}
	return 0
}

func (w *world) wantMetric(series string, want float64) {
	w.t.Helper()
	if got := w.metric(series); got != want {
		w.t.Errorf("metric %s is %v, want %v", series, got, want)
	}
}

func (w *world) wantHistory(p *pool, want ...int) {
	w.t.Helper()
	defer w.lock()()
	if !slices.Equal(p.history, want) {
		w.t.Errorf("pool %s: targets were %v, want %v", p.name, p.history, want)
	}
}

func (w *world) wantRunning(a *app, want int) {
	w.t.Helper()
	if got := len(slices.DeleteFunc(w.podsOf(a), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })); got != want {
		w.t.Errorf("%d pods of %s run, want %d", got, a.name, want)
	}
}

func (w *world) wantNodes(want string) {
	w.t.Helper()
	var names []string
	for _, node := range list[corev1.Node](w, nil) {
		names = append(names, node.Name)
	}
	if got := strings.Join(names, " "); got != want {
		w.t.Errorf("the nodes are %q, want %q", got, want)
	}
}

func (w *world) wantEvent(reason string, parts ...string) {
	w.t.Helper()
	if len(w.matching(reason, parts...)) == 0 {
		w.t.Errorf("no event %s has %q; there are %q", reason, parts, slices.Compact(slices.Sorted(slices.Values(w.matching(reason)))))
	}
}

func (w *world) wantNoEvent(reason string) {
	w.t.Helper()
	if events := w.matching(reason); len(events) > 0 {
		w.t.Errorf("unexpected event %s", events[0])
	}
}

func (w *world) wantDevices(p *pool, driver string, want int) {
	w.t.Helper()
	if got := w.template(p).Devices.Driver(driver).Count; got != want {
		w.t.Errorf("the template of %s has %d devices of %s, want %d", p.name, got, driver, want)
	}
}

func (w *world) wantResource(p *pool, name corev1.ResourceName, want int64) {
	w.t.Helper()
	if got := w.template(p).Node.Status.Allocatable[name]; got.Value() != want {
		w.t.Errorf("the template of %s has %s of %s, want %d", p.name, &got, name, want)
	}
}

// wantLabel takes "" for a label that must be absent.
func (w *world) wantLabel(p *pool, key, want string) {
	w.t.Helper()
	if got := w.template(p).Node.Labels[key]; got != want {
		w.t.Errorf("the template of %s has label %s=%q, want %q", p.name, key, got, want)
	}
}

func (w *world) wantTaint(p *pool, key string, want bool) {
	w.t.Helper()
	if got := taints.Has(w.template(p).Node, key); got != want {
		w.t.Errorf("the template of %s has taint %s: %v, want %v", p.name, key, got, want)
	}
}

func (w *world) wantStatus(parts ...string) {
	w.t.Helper()
	status := w.configMap(w.options.Status.ConfigMap).Data["status"]
	for _, part := range parts {
		if !strings.Contains(status, part) {
			w.t.Errorf("the status lacks %q:\n%s", part, status)
		}
	}
}
