package core

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// wire is the state of all that lies between the simulated process and the world.
type wire struct {
	traps   []trap
	landing *landing
	// dead is set from a crash until the next process starts, which is not before vacantUntil.
	dead        atomic.Bool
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
		s.transcript.note("%s %s: %s %v", v, object, fate, err)
	}
	switch fate {
	case crashBefore, crashAfter:
		s.crash()
		err = errUnknown
	case lostReply, lostRequest:
		err = errUnknown
	case lateEffect:
		err = errLate
		if v != ordering && v != withdrawing && v != deleting {
			// The API server answers or gives up within its own time limit.
			time.AfterFunc(time.Second, func() { _ = effect() })
		}
	}
	if err != nil && !apierrors.IsNotFound(err) {
		s.troubledAt = time.Now()
	}
	return err
}

var errLate = fmt.Errorf("it is still being worked on: %w", errUnknown)

func (s *simulation) spring(v verb) outcome {
	defer s.lock()()
	if s.dead.Load() {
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
	s.dead.Store(true)
	s.cancel()
}

// revive reports whether a process runs, after starting one if it can.
func (s *simulation) revive() bool {
	if s.dead.Load() {
		s.stop()
		s.dead.Store(false)
	}
	if s.autoscaler == nil && !time.Now().Before(s.vacantUntil) && s.deniedAt.IsZero() {
		s.transcript.note("a process starts")
		for _, p := range s.stocks {
			p.unreadAtStart = p.readErr != nil
		}
		synced := time.Now().Add(time.Second)
		_ = s.launch(func(d *Dependencies) { // it may crash as it starts
			kube := wiredKube{s.kube, s}
			d.Kube = kube
			d.Housekeeping = kube
			d.Informers = informers.NewSharedInformerFactory(s.laggingWatcher(), 0)
			d.Provider = s.newProvider(s.ctx, cloudprovider.Options{Nodes: d.Informers.Core().V1().Nodes().Lister()})
		})
		time.Sleep(time.Until(synced)) // whether the first poll finds the caches filled is a race
	}
	return s.autoscaler != nil && !s.dead.Load()
}

func (s *simulation) stall(resource string, length time.Duration) (began bool) {
	if s.lagging() || !s.deniedAt.IsZero() {
		return false
	}
	defer s.lock()()
	s.stalled = resource
	s.stalledUntil = time.Now().Add(length - time.Millisecond)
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
