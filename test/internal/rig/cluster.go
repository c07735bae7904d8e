package rig

import (
	"context"
	"runtime"
	"sync"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
)

// Cluster is one throw-away control plane. Use it from the test's own goroutine; only PutSlice is safe on others.
type Cluster struct {
	Kube                 kubernetes.Interface // with an administrator's rights
	AdminKubeconfig      string
	AutoscalerKubeconfig string

	t             T
	ctx           context.Context
	dynamic       dynamic.Interface
	programs      []*process
	apiServer     *process
	apiServerArgs []string
	auditLog      string

	mu    sync.Mutex
	pools map[string]*pool
}

// A starting control plane keeps a core busy, and a running one hardly any. Leaving half the cores
// to the cases under way keeps their time limits meaningful.
var starting = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))

// Start returns a live cluster: real scheduler and controllers, simulated cloud and kubelets.
func Start(t T) *Cluster {
	t.Helper()
	starting <- struct{}{}
	defer func() { <-starting }()
	c := newCluster(t)
	c.installNodePoolCRD()
	c.startControllers()
	c.runCloud()
	c.awaitControllers()
	return c
}

// StartBare returns a cluster that is only an API server: no NodePool CRD, no controllers and no cloud.
func StartBare(t T) *Cluster {
	t.Helper()
	starting <- struct{}{}
	defer func() { <-starting }()
	return newCluster(t)
}

// Eventually fails the test unless ok becomes true within the limit.
func (c *Cluster) Eventually(limit time.Duration, what string, ok func() bool) {
	c.t.Helper()
	if !Poll(c.ctx, limit, func() bool { c.checkPrograms(); return ok() }) {
		c.t.Fatalf("not within %v: %s (targets: %v)", limit, what, c.histories())
	}
}

// Holds fails the test if ok is ever false during the period.
func (c *Cluster) Holds(period time.Duration, what string, ok func() bool) {
	c.t.Helper()
	if Poll(c.ctx, period, func() bool { c.checkPrograms(); return !ok() }) {
		c.t.Fatalf("did not hold: %s (targets: %v)", what, c.histories())
	}
}
