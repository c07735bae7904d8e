package scaledown

import (
	"maps"
	"time"
)

// coolDowns holds the end of each group's cool-down, or the whole cluster's under "".
type coolDowns map[string]time.Time

func (c coolDowns) start(group string, from time.Time, length time.Duration) {
	c.extend(group, from.Add(length))
}

func (c coolDowns) extend(group string, until time.Time) {
	if until.After(c[group]) {
		c[group] = until
	}
}

// Outcome is what became of a loop's plans.
type Outcome struct {
	// Grown has the ids of the groups that have just been given more nodes.
	Grown []string
	// Tried are the removals that were taken up. Started counts those whose node could be tainted.
	Tried   []*Unneeded
	Started int
	// Err says why some nodes could not be tainted.
	Err error
}

// Acted starts the cool-downs that follow a loop's writes.
func (p *Planner) Acted(outcome Outcome, now time.Time) {
	options := p.options.ScaleDown
	p.coolDownAfterGrowth(p.quietUntil, p.grownUntil, outcome.Grown, now)
	// A node whose removal fails starts over, so that it cannot keep the others waiting.
	for _, node := range outcome.Tried {
		delete(p.timers, node.UID)
	}
	if outcome.Started > 0 && !options.DelaysPerGroup {
		p.quietUntil.start("", now, options.DelayAfterDelete)
	}
	if outcome.Err != nil && !options.DelaysPerGroup {
		p.quietUntil.start("", now, options.DelayAfterFailure)
	}
}

func (p *Planner) coolDownAfterGrowth(quiet, grown coolDowns, groups []string, now time.Time) {
	options := p.options.ScaleDown
	for _, group := range groups {
		switch {
		case options.DelaysPerGroup:
			quiet.start(group, now, options.DelayAfterAdd)
		case options.GrowthHoldsAllGroups:
			quiet.start("", now, options.DelayAfterAdd)
		default:
			grown.start(group, now, options.DelayAfterAdd)
		}
	}
}

// planCoolDowns notes those that hold for one plan, which takes this loop's orders as placed.
func (p *Planner) planCoolDowns(in Input, plan *Plan) {
	now, options := in.Cluster.Now, p.options.ScaleDown
	isOver := func(_ string, until time.Time) bool { return !now.Before(until) }
	maps.DeleteFunc(p.quietUntil, isOver)
	maps.DeleteFunc(p.grownUntil, isOver)
	if options.DelaysPerGroup {
		for group, at := range in.Underway.Deleted {
			p.quietUntil.start(group, at, options.DelayAfterDelete)
		}
		for group, at := range in.Underway.Refused {
			p.quietUntil.start(group, at, options.DelayAfterFailure)
		}
	}
	quiet, grown := maps.Clone(p.quietUntil), maps.Clone(p.grownUntil)
	p.coolDownAfterGrowth(quiet, grown, in.Growing, now)

	plan.emptyQuietUntil = maps.Clone(grown)
	plan.emptyQuietUntil[""] = quiet[""]
	for _, until := range grown {
		quiet.extend("", until)
	}
	plan.QuietUntil = quiet
	plan.CoolingDown = in.Paused || now.Before(quiet[""])
}

// CoolDownOf returns the end of the cool-down that holds for an unneeded node. Growth holds every drain, since the
// evicted pods could take the new room, and the empty nodes of the group that grew.
func (p *Plan) CoolDownOf(node *Unneeded) time.Time {
	if !node.Empty() {
		return p.QuietUntil[""]
	}
	all, own := p.emptyQuietUntil[""], p.emptyQuietUntil[node.Group.ID()]
	if own.After(all) {
		return own
	}
	return all
}
