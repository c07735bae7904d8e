// Package contain keeps a panic over one object from ending the process.
package contain

import (
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"
)

// ErrPanic stands for a contained panic. Its value goes only to the log, since errors reach events and pages.
var ErrPanic = errors.New("an internal error, which is in the autoscaler's log")

// Object is what is being handled. Its Kind is a metric label.
type Object struct{ Kind, Namespace, Name string }

// Pod names a pod.
func Pod(namespace, name string) Object { return Object{"Pod", namespace, name} }

// Node names a node.
func Node(name string) Object { return Object{Kind: "Node", Name: name} }

// Group names a node group.
func Group(name string) Object { return Object{Kind: "NodeGroup", Name: name} }

// Guard counts and logs the panics that it contains. A nil guard lets them pass.
type Guard struct {
	logger klog.Logger
	panics *prometheus.CounterVec
	// An object that panics does so in every loop, and a stack is long.
	logging rate.Sometimes
}

// NewGuard takes a counter with one label, for the kind.
func NewGuard(logger klog.Logger, panics *prometheus.CounterVec) *Guard {
	return &Guard{logger: logger, panics: panics, logging: rate.Sometimes{First: 10, Interval: time.Minute}}
}

// Recover must be deferred directly. After a panic it calls instead, which supplies the outcome.
func (g *Guard) Recover(object Object, instead func()) {
	if g == nil {
		return
	}
	if value := recover(); value != nil {
		g.panics.WithLabelValues(object.Kind).Inc()
		g.logging.Do(func() {
			g.logger.Error(fmt.Errorf("%v", value), "A panic was contained; please report it",
				"kind", object.Kind, "object", klog.KRef(object.Namespace, object.Name), "stack", string(debug.Stack()))
		})
		instead()
	}
}

// Do returns what handle does, or ErrPanic.
func (g *Guard) Do(object Object, handle func() error) (err error) {
	defer g.Recover(object, func() { err = ErrPanic })
	return handle()
}
