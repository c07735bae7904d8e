// Package rig runs a cluster-autoscaler binary against a real Kubernetes control plane on loopback and a
// simulated CoreWeave cloud. It sees the binary only from outside, and imports nothing of the product.
package rig

import (
	"context"
	"os"
	"path/filepath"
	"time"
)

// T is the part of testing.TB that the rig needs. The demo has an implementation of its own.
type T interface {
	Context() context.Context
	Helper()
	Fatalf(format string, args ...any)
	Errorf(format string, args ...any)
	Skipf(format string, args ...any)
	Logf(format string, args ...any)
	Cleanup(func())
	TempDir() string
	Failed() bool
}

// Poll reports whether ok became true within the limit. It gives up when the context ends.
func Poll(ctx context.Context, limit time.Duration, ok func() bool) bool {
	for end := time.Now().Add(limit); !ok(); {
		if time.Now().After(end) || !sleep(ctx, 100*time.Millisecond) {
			return false
		}
	}
	return true
}

// sleep reports whether the whole duration passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// tempFile writes a private file that goes when the test ends, and returns its path.
func tempFile(t T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, data, 0o600))
	return path
}
