package cloudprovider

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// The interfaces in this file are optional. The core finds them by type assertion.

// Pricer is a provider that knows prices. NodePrice is called beside the loop, every few minutes for each group.
type Pricer interface {
	// NodePrice is the cost of a node like this one, which may be a template, over the period.
	NodePrice(ctx context.Context, node *corev1.Node, from, to time.Time) (float64, error)
	// PodPrice is the least that the pod's requests could cost over the period.
	PodPrice(ctx context.Context, pod *corev1.Pod, from, to time.Time) (float64, error)
}

// RankingPricer is a Pricer whose figures only put groups in order. They serve the price expander, and are never taken for money.
type RankingPricer interface {
	Pricer
	PricesOnlyRank()
}

// Closer is a provider with something to release. Close is called once, when a leader stops cleanly.
type Closer interface {
	Close(ctx context.Context) error
}

// Balancer is a provider whose groups carry labels that differ between groups which are otherwise alike.
type Balancer interface {
	BalancingIgnoredLabels() []string
}

// ConfigurableGroup is a group with options of its own.
type ConfigurableGroup interface {
	// Options returns the defaults with the group's own values laid over them. It is called in every loop.
	// After an error the group is left alone for that loop.
	Options(ctx context.Context, defaults config.Group) (config.Group, error)
}

// ForceDeleter is a group that can delete instances even if that takes it below its minimum.
type ForceDeleter interface {
	ForceDeleteNodes(ctx context.Context, nodes []*corev1.Node) error
}

// RemovalChecker is a group from which some nodes cannot be removed without putting another at risk, as when the
// cloud picks the victim itself or evens out its zones afterwards. The core asks before it taints or evicts anything.
type RemovalChecker interface {
	// CheckRemoval says why these nodes may not all go, or returns nil. They include those already being drained.
	// It is called for every node in every loop, so it answers from memory.
	CheckRemoval(nodes []*corev1.Node) error
}
