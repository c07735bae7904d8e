package coreweave

import "testing"

func FuzzNodePool(f *testing.F) {
	f.Add([]byte(`{"metadata": {"name": "a", "uid": "b"}, "spec": {"autoscaling": true, "minNodes": 0, "maxNodes": 4, "targetNodes": 1,
		"instanceType": "c", "nodeLabels": {"d": "e"}, "nodeTaints": [{"key": "f", "effect": "NoSchedule"}]},
		"status": {"inProgress": 1, "conditions": [{"type": "Quota", "status": "False", "reason": "Over", "message": "g"}]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := parsePool(data); err == nil && p.isGroup() && (p.minNodes < 0 || p.minNodes > p.maxNodes || p.target < 0 || p.target > largestTarget) {
			t.Errorf("a group has the target %d, between %d and %d", p.target, p.minNodes, p.maxNodes)
		}
	})
}
