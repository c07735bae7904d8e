//go:build e2e

// Package e2e checks the cluster-autoscaler binary from the outside, on a real control plane.
// Run it with "make test-e2e".
package e2e

import (
	"testing"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// start gives a case a cluster of its own, so that it can run beside the others.
func start(t *testing.T) *rig.Cluster {
	t.Helper()
	t.Parallel()
	return rig.Start(t)
}
