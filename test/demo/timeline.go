package main

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// state is what the API server shows of the pools and the app.
type state struct {
	pending, running int // pods
	nodes            int
	waiting          int // nodes that are Ready without devices
}

// order is a rise of a pool's target.
type order struct {
	pool     string
	from, to int
}

func (o order) String() string { return fmt.Sprintf("%s %d->%d", o.pool, o.from, o.to) }

// timeline prints a line for each change that it observes.
type timeline struct {
	t           rig.T
	cluster     *rig.Cluster
	start       time.Time
	app         string
	pools       []string
	targets     map[string][]int // shown so far, by pool
	orders      []order          // likewise, of all pools
	shown, last state
}

func newTimeline(t rig.T, c *rig.Cluster) *timeline {
	return &timeline{t: t, cluster: c, start: time.Now(), targets: map[string][]int{}}
}

// watch turns to an app and its pools. The targets of earlier pools are still followed.
func (l *timeline) watch(app string, pools ...string) {
	l.app = app
	l.pools = pools
	for _, pool := range pools {
		if l.targets[pool] == nil {
			l.targets[pool] = l.cluster.History(pool)[:1]
		}
	}
	l.shown = l.observe()
}

// update prints what is new and returns the state shown. A state must be seen twice in a row,
// so that pods or nodes that change together make one line.
func (l *timeline) update() state {
	now := l.observe()
	if now == l.last {
		l.show(now)
	}
	l.last = now
	for pool := range l.targets {
		l.showTargets(pool)
	}
	return l.shown
}

func (l *timeline) showTargets(pool string) {
	history := l.cluster.History(pool)
	for i := len(l.targets[pool]); i < len(history); i++ {
		from, to := history[i-1], history[i]
		if to > from {
			l.printf("%s ordered (pool %s: %d -> %d)", count(to-from, "node"), pool, from, to)
			l.orders = append(l.orders, order{pool: pool, from: from, to: to})
		} else {
			l.printf("%s given back (pool %s: %d -> %d)", count(from-to, "node"), pool, from, to)
		}
	}
	l.targets[pool] = history
}

func (l *timeline) show(now state) {
	was := l.shown
	l.shown = now
	if now.pending > was.pending {
		l.printf("%s pending", count(now.pending, "pod"))
	}
	if now.waiting > was.waiting {
		l.printf("%s Ready but waiting for devices; %s pending", count(now.waiting, "node"), count(now.pending, "pod"))
	}
	if now.waiting == 0 && was.waiting > 0 && now.nodes >= was.nodes {
		l.printf("devices published on every node")
	}
	if now.running != was.running {
		l.printf("%s running", count(now.running, "pod"))
	}
	if now.nodes < was.nodes {
		l.printf("%s removed, %d left", count(was.nodes-now.nodes, "node"), now.nodes)
	}
}

func (l *timeline) observe() state {
	// Slices are read first: a node's slice goes after the node, so a removed node never looks as if it waited.
	published, err := l.cluster.Kube.ResourceV1().ResourceSlices().List(l.t.Context(), metav1.ListOptions{})
	if err != nil {
		l.t.Fatalf("%v", err)
	}
	var s state
	for _, pool := range l.pools {
		for _, node := range l.cluster.Nodes(pool) {
			s.nodes++
			if !slices.ContainsFunc(published.Items, func(slice resourcev1.ResourceSlice) bool { return slice.Spec.Pool.Name == node.Name }) {
				s.waiting++
			}
		}
	}
	for _, pod := range l.cluster.Pods(l.app) {
		switch {
		case pod.Spec.NodeName == "":
			s.pending++
		case pod.Status.Phase == corev1.PodRunning:
			s.running++
		}
	}
	return s
}

func (l *timeline) printf(format string, args ...any) {
	fmt.Printf("%6.1fs  %s\n", time.Since(l.start).Seconds(), fmt.Sprintf(format, args...))
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
