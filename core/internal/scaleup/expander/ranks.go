package expander

import corev1 "k8s.io/api/core/v1"

// Ranks tells which groups the priority expander prefers. The zero value is ready for use by one goroutine.
type Ranks struct {
	object *corev1.ConfigMap
	rules  []rule
}

// Of returns a group's rank by the priority ConfigMap, which may be nil. Without a valid one, all ranks are 0.
// All groups that the expander never picks share the lowest.
func (r *Ranks) Of(groupID string, priorities *corev1.ConfigMap) int64 {
	if priorities != r.object {
		*r = Ranks{object: priorities}
		if priorities != nil {
			r.rules, _ = parsePriorities(prioritiesOf(priorities)) // the expander reports the error
		}
	}
	if len(r.rules) == 0 {
		return 0
	}
	priority, _ := priorityOf(groupID, r.rules)
	return max(priority, lowestToWin-1)
}
