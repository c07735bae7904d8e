package scaledown

import "time"

// QuietUntil returns the end of the last cool-down of a group, or of the whole cluster for "".
func (p *Planner) QuietUntil(group string) time.Time { return p.quietUntil[group] }

// Rehearsed keeps the timers of removals that a dry run has not begun. The next plan then picks the same nodes,
// rather than others on top of them.
func (p *Planner) Rehearsed(removals []*Unneeded) {
	for _, node := range removals {
		p.since[node.UID] = node.Since
	}
}
