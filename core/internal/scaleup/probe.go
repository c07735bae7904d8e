package scaleup

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/checkpoint"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

const (
	probeInterval = time.Hour
	// enoughProbes is as many nodes as it takes to replace what was learned.
	enoughProbes = 2
)

// probe is a group's last node that was ordered to test a learned template.
type probe struct {
	Group string    `json:"group"`
	At    time.Time `json:"at"`
	Class string    `json:"class"`
	// Confirmed counts the earlier probes that arrived and left the template as it was.
	Confirmed int    `json:"confirmed,omitempty"`
	Template  string `json:"template"`
}

// ProbeCheckpoint returns the probes, so that a restart does not begin them again.
func (p *Planner) ProbeCheckpoint() checkpoint.Value {
	return checkpoint.List("probes.v1.json", func() []probe {
		// It is saved before the planner hears what came of this loop's orders.
		all := maps.Clone(p.probes)
		maps.Copy(all, p.plannedProbes)
		return slices.SortedFunc(maps.Values(all), func(a, b probe) int {
			return cmp.Or(b.At.Compare(a.At), cmp.Compare(a.Group, b.Group))
		})
	}, func(probes []probe) {
		for _, last := range probes {
			p.probes[last.Group] = last
		}
	})
}

// probedFingerprint changes with the declaration, and with the learned taints and hardware. The rest differs a little from
// node to node, and the probes themselves would change it.
func probedFingerprint(template *cacontext.TemplateNodeInfo) string {
	var shapes []string
	for _, driver := range slices.Concat(template.Declared.Devices, template.Devices) {
		shapes = append(shapes, driver.Shape)
	}
	declared := template.Declared.Node
	return digest.Of(struct {
		Labels                 map[string]string
		Taints                 []corev1.Taint
		Allocatable, Resources corev1.ResourceList
		Shapes                 []string
	}{
		declared.Labels, slices.Concat(declared.Spec.Taints, template.Node.Spec.Taints),
		declared.Status.Allocatable, template.Expected.Resources, shapes,
	})
}

// nextProbe returns the record of one more probe of the group.
func (p *packing) nextProbe(g *candidate, c *class) probe {
	if g.probeFingerprint == "" {
		g.probeFingerprint = probedFingerprint(g.template)
	}
	last := p.probes[g.ID()]
	next := probe{Group: g.ID(), At: p.Cluster.Now, Class: c.key.String(), Template: g.probeFingerprint}
	if last.Template == next.Template {
		next.Confirmed = last.Confirmed
		if !g.template.NewestSourceNode.Before(last.At.Truncate(time.Second)) {
			next.Confirmed++
		}
	}
	return next
}

func (p *Planner) noteProbe(order Order, now time.Time) {
	accepted := p.plannedProbes[order.Group.ID()]
	accepted.At = now
	p.probes[accepted.Group] = accepted
}

// probe orders one node for a pod that only learnt facts refuse, since a group at zero could otherwise never
// unlearn them.
func (p *packing) probe(ctx context.Context) {
	// The group that has waited longest goes first, so that one cannot take every turn.
	groups := slices.Clone(p.groups)
	slices.SortStableFunc(groups, func(a, b *candidate) int { return p.probes[a.ID()].At.Compare(p.probes[b.ID()].At) })
	tried := map[*bracket]bool{}
	for _, c := range p.remaining() {
		provided := func(g *candidate) bool {
			room, _ := p.room(g)
			return room > 0 && g.fitOf(c).ok() || p.isWaiting(g.Group) && p.probes[g.ID()].Class == c.key.String()
		}
		if tried[c.bracket] || slices.ContainsFunc(groups, provided) {
			continue
		}
		tried[c.bracket] = true
		for _, g := range groups {
			if p.mayProbe(g, c) && p.fitsFresh(ctx, c.pods[0], g.template.Declared) {
				p.count(g)
				g.probing = true
				p.plannedProbes[g.ID()] = p.nextProbe(g, c)
				g.pods = c.pods[:1]
				g.classes = []simulator.Class{c.key}
				c.pods = nil
				tried[c.bracket] = false
				break
			}
		}
	}
}

func (p *packing) mayProbe(g *candidate, c *class) bool {
	room, _ := p.room(g)
	now := p.Cluster.Now
	return room > 0 && g.planned == 0 && !g.Options.ZeroOrMax && g.template.Declared != nil && !p.isWaiting(g.Group) &&
		len(g.fitOf(c).reasons()) > 0 && p.stopped(g.Group, c.key) == "" &&
		now.Sub(g.template.NewestSourceNode) >= probeInterval && now.Sub(p.probes[g.ID()].At) >= probeInterval &&
		p.nextProbe(g, c).Confirmed < enoughProbes
}
