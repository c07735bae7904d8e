package rig

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Resize lets a test's own cloud API drive a pool: it deletes the named nodes and moves the target in one step.
// The NodePool object stays as it was, so read the target from History. It is safe on any goroutine.
func (c *Cluster) Resize(ctx context.Context, name string, delta int, remove ...string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pools[name]
	target := p.target() + delta
	if target < p.Min || target > p.Max {
		return fmt.Errorf("pool %s: target %d is outside %d to %d", name, target, p.Min, p.Max)
	}
	for _, node := range remove {
		if err := c.Kube.CoreV1().Nodes().Delete(ctx, node, metav1.DeleteOptions{}); err != nil {
			return err
		}
	}
	p.targets = append(p.targets, target)
	return nil
}
