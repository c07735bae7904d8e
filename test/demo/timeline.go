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

// state is what the API server shows of the pool and the app.
type state struct {
	pending, running int // pods
	nodes            int
	waiting          int // nodes that are Ready without devices
}

// order is a rise of the pool's target.
type order struct{ from, to int }

func (o order) String() string { return fmt.Sprintf("%d->%d", o.from, o.to) }

func orders(targets []int) []order {
	var rises []order
	for i := 1; i < len(targets); i++ {
		if targets[i] > targets[i-1] {
			rises = append(rises, order{from: targets[i-1], to: targets[i]})
		}
	}
	return rises
}

// timeline prints a line for each change that it observes.
type timeline struct {
	t           rig.T
	cluster     *rig.Cluster
	start       time.Time
	targets     []int // shown so far
	shown, last state
}

func newTimeline(t rig.T, c *rig.Cluster) *timeline {
	l := &timeline{t: t, cluster: c, start: time.Now(), targets: c.History(pool)}
	l.shown = l.observe()
	return l
}

// update prints what is new and returns the state shown. A state must be seen twice in a row,
// so that pods or nodes that change together make one line.
func (l *timeline) update() state {
	now := l.observe()
	if now == l.last {
		l.show(now)
	}
	l.last = now
	for _, target := range l.cluster.History(pool)[len(l.targets):] {
		if previous := l.targets[len(l.targets)-1]; target > previous {
			l.printf("%s ordered (target %d -> %d)", count(target-previous, "node"), previous, target)
		} else {
			l.printf("%s given back (target %d -> %d)", count(previous-target, "node"), previous, target)
		}
		l.targets = append(l.targets, target)
	}
	return l.shown
}

func (l *timeline) show(now state) {
	was := l.shown
	l.shown = now
	if now.pending > was.pending {
		l.printf("%s pending", count(now.pending, "pod"))
	}
	if now.waiting > was.waiting {
		l.printf("%s Ready but waiting for devices; %s still pending", count(now.waiting, "node"), count(now.pending, "pod"))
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
	for _, node := range l.cluster.Nodes(pool) {
		s.nodes++
		if !slices.ContainsFunc(published.Items, func(slice resourcev1.ResourceSlice) bool { return slice.Spec.Pool.Name == node.Name }) {
			s.waiting++
		}
	}
	for _, pod := range l.cluster.Pods(app) {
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
