package explain

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
)

// patience is how long the autoscaler in charge gets to do what a dry run would do.
const patience = time.Minute

type proposalKey struct{ kind, group, node, what string }

// proposal is a step that a dry run would take, and so plans again in every loop.
type proposal struct {
	since, last time.Time
	ignored     bool
}

// compareDryRun returns what is new: steps that would be taken, and how the cluster has moved against the last loop's plan.
func (j *journal) compareDryRun(steps []step, last, v *view) []Decision {
	var news []Decision
	for _, g := range v.groups {
		if before := last.byID[g.id]; before != nil && before.err == nil && before.target != g.target {
			news = append(news, v.compareTarget(before, g))
		}
	}
	for i := range last.nodes {
		was := &last.nodes[i]
		if is := v.node(was.Name); was.group != nil && !was.going && (is == nil || is.going) {
			news = append(news, last.compareRemoval(was))
		}
	}
	for _, s := range steps {
		key := proposalKey{s.Kind, s.Group, s.Node, s.what}
		p := j.standing[key]
		switch {
		case p == nil:
			p = &proposal{since: v.at}
			s.Message = "Would " + s.what + s.why
			news = append(news, s.Decision)
		case !p.ignored && v.at.Sub(p.since) >= patience:
			p.ignored = true
			s.Kind = "Diverged"
			s.Message = "Would still " + s.what + ", and nobody has done so for a minute"
			news = append(news, s.Decision)
		}
		p.last = v.at
		j.standing[key] = p
	}
	// A step that comes back after a cool-down, or after an expander's random choice of another, is no news.
	maps.DeleteFunc(j.standing, func(key proposalKey, p *proposal) bool {
		if n := v.node(key.node); n != nil && key.kind == "ScaleDown" {
			return n.since.IsZero()
		}
		return v.at.Sub(p.last) > patience
	})
	return news
}

func (v *view) compareTarget(before, g *group) Decision {
	kind, verdict := "Diverged", "; the plan was to leave it"
	awaited := func(placement scaleup.Placement) bool {
		n := v.node(placement.Node)
		return placement.Group != nil && placement.Group.ID() == g.id && (n == nil || !n.Settled)
	}
	switch {
	case before.order != nil && before.order.To == g.target:
		kind = "Agreed"
		verdict = ", as planned"
	case before.order != nil:
		verdict = fmt.Sprintf("; the plan was %d", before.order.To)
	case g.target < before.target:
		kind = "Observed"
		verdict = "" // removals are compared node by node
	case slices.ContainsFunc(v.scaleUp.Placements, awaited):
		kind = "Observed"
		verdict = " before a plan was made for the pods that now wait for it"
	}
	return Decision{
		Kind:    kind,
		Group:   g.name,
		GroupID: g.id,
		Message: fmt.Sprintf("The real target of group %s went from %d to %d%s", g.name, before.target, g.target, verdict),
	}
}

func (v *view) compareRemoval(n *node) Decision {
	d := Decision{Kind: "Agreed", Group: n.group.name, GroupID: n.group.id, Node: n.Name}
	d.Message = "Node " + n.Name + " is really being removed"
	switch {
	case n.chosen:
		d.Message += ", as planned"
	case !n.since.IsZero():
		d.Message += ", and was unneeded here too"
	default:
		d.Kind = "Diverged"
		d.Message = d.Message + "; the plan was to keep it: " + v.whyKept(n)
	}
	return d
}
