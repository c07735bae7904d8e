package core

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	typedpolicyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
	"k8s.io/autoscaler/cluster-autoscaler/internal/fixture"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/internal/taints"
)

// wire is the state of all that lies between the simulated process and the world.
type wire struct {
	traps   []trap
	landing *landing
	// dead is set from a crash until the next process starts, which is not before vacantUntil.
	dead        bool
	vacantUntil time.Time
	// The watch of one resource at a time delivers nothing until stalledUntil.
	stalled                string
	stalledUntil, deniedAt time.Time
	// troubledAt is when a call last went wrong.
	troubledAt time.Time
}

type verb string

const (
	ordering     verb = "order"
	withdrawing  verb = "withdraw"
	deleting     verb = "delete"
	updatingNode verb = "update"
	evicting     verb = "evict"
	storing      verb = "store"
	reading      verb = "read"
)

type outcome string

const (
	done        outcome = "done"
	crashBefore outcome = "crash before"
	crashAfter  outcome = "crash after"
	refusal     outcome = "refused"
	conflict    outcome = "conflict"
	lostReply   outcome = "reply lost"
	lostRequest outcome = "request lost"
	lateEffect  outcome = "shown later"
)

// trap lets skip calls of its verb pass, and then befalls so many times.
type trap struct {
	verb        verb
	outcome     outcome
	skip, times int
}

// landing is a protected pod that the scheduler binds just after a node's taint, or that tolerates it and comes with an eviction.
type landing struct {
	on    verb
	after time.Duration
}

var (
	errInjected = errors.New("an injected fault")
	errUnknown  = fmt.Errorf("%w: %w", errInjected, cloudprovider.ErrUnknownOutcome)
)

// call makes one call of the process's. Each takes a time of its own, which puts concurrent ones in a fixed order.
func (s *simulation) call(v verb, object string, effect func() error) (err error) {
	time.Sleep(time.Millisecond + time.Duration(crc32.ChecksumIEEE([]byte(string(v)+object))%1e7))
	fate := s.spring(v)
	switch fate {
	case done, crashAfter, lostReply:
		err = effect()
	case refusal:
		err = apierrors.NewTooManyRequests(errInjected.Error(), 1)
	case conflict:
		err = apierrors.NewConflict(corev1.Resource("nodes"), object, errInjected)
	}
	defer s.lock()()
	if fate != done || v != storing && v != reading {
		s.testimony.note("%s %s: %s %v", v, object, fate, err)
	}
	switch fate {
	case crashBefore, crashAfter:
		s.crash()
		err = errUnknown
	case lostReply, lostRequest:
		err = errUnknown
	case lateEffect:
		err = errLate
	}
	if err != nil && !apierrors.IsNotFound(err) {
		s.troubledAt = time.Now()
	}
	return err
}

var errLate = fmt.Errorf("it is still being worked on: %w", errUnknown)

func (s *simulation) spring(v verb) outcome {
	defer s.lock()()
	if s.dead {
		return crashBefore
	}
	i := slices.IndexFunc(s.traps, func(t trap) bool { return t.verb == v && t.times > 0 })
	if i < 0 {
		return done
	} else if s.traps[i].skip--; s.traps[i].skip >= 0 {
		return done
	}
	s.traps[i].times--
	return s.traps[i].outcome
}

// crash leaves the process no further call, not even to undo anything.
func (s *simulation) crash() {
	s.dead = true
	s.cancel()
	s.forgetRemovals()
}

// forgetRemovals takes from the provider what only it knew: which nodes a lowered target was meant for.
func (s *simulation) forgetRemovals() {
	for _, p := range s.stocks {
		if p.byTaint {
			clear(p.leaving)
		}
	}
}

// revive reports whether a process runs, after starting one if it can.
func (s *simulation) revive() bool {
	if s.dead {
		s.stop()
		s.dead = false
	}
	if s.autoscaler == nil && !time.Now().Before(s.vacantUntil) && s.deniedAt.IsZero() {
		s.testimony.note("a process starts")
		s.forgetRemovals()
		for _, p := range s.stocks {
			p.unshown = 0 // only the last process knew of them
		}
		synced := time.Now().Add(time.Second)
		_ = s.launch(func(d *Dependencies) { // it may crash as it starts
			kube := wiredKube{s.kube, s}
			d.Provider, d.Kube, d.Housekeeping, d.Informers = wiredCloud{cloud{s.world}, s}, kube, kube, informers.NewSharedInformerFactory(s.laggingWatcher(), 0)
		})
		time.Sleep(time.Until(synced)) // whether the first poll finds the caches filled is a race
	}
	return s.autoscaler != nil && !s.dead
}

func (s *simulation) stall(resource string, length time.Duration) (began bool) {
	if s.lagging() || !s.deniedAt.IsZero() {
		return false
	}
	defer s.lock()()
	s.stalled, s.stalledUntil = resource, time.Now().Add(length-time.Millisecond)
	return true
}

func (s *simulation) lagging() bool { return time.Now().Before(s.stalledUntil) }

func (s *simulation) laggingWatcher() kubernetes.Interface {
	client, ctx := &fake.Clientset{}, s.ctx
	client.AddReactor("list", "*", k8stesting.ObjectReaction(s.kube.Tracker()))
	client.AddWatchReactor("*", func(action k8stesting.Action) (bool, watch.Interface, error) {
		source, err := s.kube.Tracker().Watch(action.GetResource(), "", action.(k8stesting.WatchActionImpl).ListOptions)
		if err != nil {
			return true, nil, err
		}
		context.AfterFunc(ctx, source.Stop)
		events := make(chan watch.Event)
		go func() {
			for event := range source.ResultChan() {
				unlock, wait := s.lock(), time.Duration(0)
				if s.stalled == action.GetResource().Resource {
					wait = time.Until(s.stalledUntil)
				}
				unlock()
				select {
				case <-time.After(wait):
				case <-ctx.Done():
				}
				event.Object = event.Object.DeepCopyObject()
				select {
				case events <- event:
				case <-ctx.Done():
				}
			}
		}()
		return true, watch.NewProxyWatcher(events), nil
	})
	return client
}

// These pass the process's calls to the API server through call. A reactor could not wait, since the fake holds a lock.
type (
	wiredKube struct {
		kubernetes.Interface
		s *simulation
	}
	wiredCore struct {
		typedcorev1.CoreV1Interface
		s *simulation
	}
	wiredNodes struct {
		typedcorev1.NodeInterface
		s *simulation
	}
	wiredPods struct {
		typedcorev1.PodInterface
		s *simulation
	}
	wiredConfigMaps struct {
		typedcorev1.ConfigMapInterface
		s *simulation
	}
	wiredPolicy struct {
		typedpolicyv1.PolicyV1Interface
		s *simulation
	}
)

func (k wiredKube) CoreV1() typedcorev1.CoreV1Interface { return wiredCore{k.Interface.CoreV1(), k.s} }
func (k wiredKube) PolicyV1() typedpolicyv1.PolicyV1Interface {
	return wiredPolicy{k.Interface.PolicyV1(), k.s}
}
func (c wiredCore) Nodes() typedcorev1.NodeInterface {
	return wiredNodes{c.CoreV1Interface.Nodes(), c.s}
}
func (c wiredCore) Pods(namespace string) typedcorev1.PodInterface {
	return wiredPods{c.CoreV1Interface.Pods(namespace), c.s}
}
func (c wiredCore) ConfigMaps(namespace string) typedcorev1.ConfigMapInterface {
	return wiredConfigMaps{c.CoreV1Interface.ConfigMaps(namespace), c.s}
}
func (p wiredPolicy) Evictions(string) typedpolicyv1.EvictionInterface { return p }

func fetch[T any](s *simulation, v verb, object string, request func() (*T, error)) (reply *T, err error) {
	if err := s.call(v, object, func() (err error) { reply, err = request(); return err }); err != nil {
		return new(T), err
	}
	return reply, nil
}

func (p wiredPods) List(ctx context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	return fetch(p.s, reading, options.FieldSelector, func() (*corev1.PodList, error) { return p.PodInterface.List(ctx, options) })
}

func (c wiredConfigMaps) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.ConfigMap, error) {
	return fetch(c.s, reading, name, func() (*corev1.ConfigMap, error) { return c.ConfigMapInterface.Get(ctx, name, options) })
}

func (c wiredConfigMaps) Update(ctx context.Context, object *corev1.ConfigMap, options metav1.UpdateOptions) (*corev1.ConfigMap, error) {
	return fetch(c.s, storing, object.Name, func() (*corev1.ConfigMap, error) { return c.ConfigMapInterface.Update(ctx, object, options) })
}

// versionOf stands in for the resource version, which the fake does not keep.
func versionOf(node *corev1.Node) string {
	data, _ := node.Marshal()
	return digest.Bytes(data)
}

func (n wiredNodes) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Node, error) {
	return fetch(n.s, reading, name, func() (*corev1.Node, error) {
		node, err := n.NodeInterface.Get(ctx, name, options)
		if err == nil {
			node.ResourceVersion = versionOf(node)
		}
		return node, err
	})
}

func (n wiredNodes) Update(ctx context.Context, node *corev1.Node, options metav1.UpdateOptions) (*corev1.Node, error) {
	condemned := taints.Has(node, taints.Deletion)
	return fetch(n.s, updatingNode, fmt.Sprint(node.Name, " condemned=", condemned), func() (*corev1.Node, error) {
		old := n.s.node(node.Name)
		if old != nil && versionOf(old) != node.ResourceVersion {
			return nil, apierrors.NewConflict(corev1.Resource("nodes"), node.Name, errors.New("it has changed"))
		} else if old != nil && condemned && !taints.Has(old, taints.Deletion) {
			n.s.checkCondemnation(node)
			n.s.land(updatingNode, node.Name)
		}
		node.ResourceVersion = ""
		return n.NodeInterface.Update(ctx, node, options)
	})
}

func (p wiredPolicy) Evict(_ context.Context, eviction *policyv1.Eviction) error {
	s := p.s
	return s.call(evicting, eviction.Name, func() error {
		if pod := get[corev1.Pod](s.world, eviction.Namespace, eviction.Name); pod != nil && !podkind.Resident(pod) {
			s.checkEviction(pod)
			i := slices.IndexFunc(s.apps, func(a *app) bool { return a.name == pod.Labels["app"] })
			if i >= 0 && pod.DeletionTimestamp == nil && s.disruptionsAllowed(i) == 0 {
				return apierrors.NewTooManyRequests("the budget is spent", 0)
			}
			s.land(evicting, pod.Spec.NodeName)
		}
		return s.evict(eviction)
	})
}

// land puts a pod that may not be evicted on the node for two minutes, if the story wants one now.
func (s *simulation) land(on verb, node string) {
	defer s.lock()()
	if s.landing == nil || s.landing.on != on {
		return
	}
	pod := fixture.Pod(fmt.Sprint("lander-", len(s.testimony.trace)), "cpu=100m", fixture.On(node), fixture.OwnedBy("Job", "lander"), safeToEvict("false"))
	delay := s.landing.after
	if s.landing = nil; on == evicting {
		delay = 0
	}
	time.AfterFunc(delay, func() {
		defer s.lock()()
		if s.node(node) == nil {
			return
		}
		s.testimony.note("%s lands on %s", pod.Name, node)
		s.put(pod)
		s.after(2*time.Minute, func() {
			if get[corev1.Pod](s.world, pod.Namespace, pod.Name) != nil {
				s.remove(pod)
			}
		})
	})
}

// wiredCloud passes the process's calls to the cloud through call.
type wiredCloud struct {
	cloud
	s *simulation
}

func (c wiredCloud) NodeGroups() (groups []cloudprovider.NodeGroup) {
	if c.s.broken != nil {
		groups = append(groups, c.s.broken)
	}
	for _, p := range c.s.stocks {
		if group := (wiredGroup{p, c.s}); p.byTaint {
			groups = append(groups, wiredSignalledGroup{group})
		} else {
			groups = append(groups, group)
		}
	}
	return groups
}

type wiredGroup struct {
	*stock
	s *simulation
}

type wiredSignalledGroup struct{ wiredGroup }

func (g wiredSignalledGroup) ResumeRemovals(ctx context.Context, drained []*corev1.Node) []*corev1.Node {
	return signalledPool{g.pool}.ResumeRemovals(ctx, drained)
}

func (g wiredGroup) IncreaseSize(ctx context.Context, delta int) error {
	g.s.checkOrder(g.stock, delta)
	err := g.s.call(ordering, fmt.Sprint(g.name, " ", g.target, "+", delta), func() error { return g.pool.IncreaseSize(ctx, delta) })
	if errors.Is(err, errLate) {
		defer g.s.lock()()
		g.unshown += delta
		g.s.after(30*time.Second, func() { g.target, g.unshown = max(min(g.target+delta, g.max), g.target), max(g.unshown-delta, 0) })
	}
	return err
}

func (g wiredGroup) DecreaseTargetSize(ctx context.Context, delta int) error {
	return g.s.call(withdrawing, fmt.Sprint(g.name, delta), func() error { return g.pool.DecreaseTargetSize(ctx, delta) })
}

// DeleteNodes refuses, as providers do, what has become wrong since the plan: a machine has gone, or the operator has been there.
func (g wiredGroup) DeleteNodes(ctx context.Context, nodes []*corev1.Node) error {
	var names []string
	for _, node := range nodes {
		names = append(names, strings.TrimPrefix(node.Spec.ProviderID, "fake://"))
	}
	err := g.s.call(deleting, fmt.Sprint(names), func() error {
		unlock := g.s.lock()
		outdated := g.target-len(nodes) < g.min && time.Since(g.editedAt) < drainTime || slices.ContainsFunc(names, func(name string) bool {
			_, exists := g.machines[name]
			return !exists && !strings.HasPrefix(name, "pending-")
		})
		if unlock(); outdated {
			return errors.New("the pool has changed")
		}
		return g.pool.DeleteNodes(ctx, nodes)
	})
	if g.byTaint && errors.Is(err, errUnknown) {
		defer g.s.lock()()
		for _, name := range names {
			delete(g.leaving, name) // the provider cannot tell that these are meant
		}
	}
	return err
}

// drainTime is the longest that a removal takes in a story.
const drainTime = 5 * time.Minute

// brokenGroup fails or panics, over its target or over its template.
type brokenGroup struct {
	*pool
	way int
}

func (g *brokenGroup) fail(ways ...int) error {
	if g.way == ways[1] {
		panic(errInjected)
	} else if g.way == ways[0] {
		return errInjected
	}
	return nil
}

func (g *brokenGroup) TargetSize(context.Context) (int, error) { return 0, g.fail(0, 1) }

func (g *brokenGroup) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	return nil, g.fail(2, 3)
}
