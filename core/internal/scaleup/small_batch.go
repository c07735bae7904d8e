package scaleup

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// smallBatch is the most GPU pods for which mixes of node sizes are searched.
const smallBatch = 32

// packSmallBatch plans a few GPU pods of different sizes on the fewest GPUs. A round gives one group all the pods that
// it can take, and so cannot find that some are better off on another size of node.
func (p *packing) packSmallBatch(ctx context.Context) {
	classes := slices.DeleteFunc(p.remaining(), func(c *class) bool { return c.devices == 0 })
	if len(classes) < 2 || len(podsOf(classes)) > smallBatch || !p.expander.LeadsWithLeastWaste() || !monotone(classes) {
		return
	}
	groups := p.judgeUsable(ctx)
	groups = slices.DeleteFunc(groups, func(g *candidate) bool {
		return !slices.ContainsFunc(classes, func(c *class) bool { return g.fitOf(c).ok() })
	})
	if slices.ContainsFunc(groups, func(g *candidate) bool { return g.Options.ZeroOrMax || g.template.GPUs == 0 }) {
		return
	}
	var pods []*class
	for _, c := range classes {
		if slices.ContainsFunc(groups, func(g *candidate) bool { return g.fitOf(c).ok() }) {
			pods = append(pods, slices.Repeat([]*class{c}, len(c.pods))...)
		}
	}
	sizes, groupsOfSize := p.nodeKinds(groups, pods)
	nodes := cheapestMix(sizes, len(pods))

	// Shares do not show host ports, anti-affinity or the shapes of devices, so the mix is tried before any of it is planned.
	var rounds [][]*option
	before, taken := p.snapshot.Mark(), map[*class]int{}
	for size, alike := range groupsOfSize {
		steps, count := stepsOf(nodes, size, pods)
		if count == 0 {
			continue
		}
		options := p.optionsFor(alike, steps, count)
		if len(options) == 0 || !p.holds(ctx, options[0], taken) {
			rounds = nil
			break
		}
		rounds = append(rounds, options)
	}
	p.snapshot.Rollback(before)
	for _, options := range rounds {
		for _, o := range options {
			o.listPods()
		}
		if best := p.choose(ctx, options); best != nil {
			p.apply(ctx, best)
		}
	}
	fill(ctx, p.elsewhere, p.remaining(), p.record)
}

// nodeKinds merges the groups whose nodes are the same to these pods.
func (p *packing) nodeKinds(groups []*candidate, pods []*class) (sizes []nodeKind, groupsOfSize [][]*candidate) {
	known := map[string]int{}
	for _, g := range groups {
		// Cores and memory only break ties.
		capacity := g.template.Node.Status.Capacity
		size := nodeKind{cost: float64(g.template.GPUs), tieBreak: float64(capacity.Cpu().Value() + capacity.Memory().Value()>>33)}
		size.shares = p.sharesOf(g, pods)
		key := fmt.Sprint(size)
		if _, seen := known[key]; !seen {
			known[key] = len(sizes)
			sizes = append(sizes, size)
			groupsOfSize = append(groupsOfSize, nil)
		}
		groupsOfSize[known[key]] = append(groupsOfSize[known[key]], g)
	}
	return sizes, groupsOfSize
}

// sharesOf returns what each pod takes of the room that the DaemonSets leave on one of the group's nodes.
func (p *packing) sharesOf(g *candidate, pods []*class) []shares {
	milliCPU, memory := p.snapshot.RoomOf(&g.template.NodeTemplate)
	all := make([]shares, len(pods))
	for i, c := range pods {
		all[i] = shares{2, 2, 2}
		if f, need := g.fitOf(c), c.sample.Requests(); f.ok() {
			all[i] = shares{f.gpus, float64(need.MilliCPU) / float64(max(milliCPU, 1)), float64(need.Memory) / float64(max(memory, 1))}
		}
	}
	return all
}

func stepsOf(nodes []filledNode, size int, pods []*class) (steps []step, count int) {
	for _, node := range nodes {
		if node.size != size {
			continue
		}
		for i, c := range pods {
			if node.pods.has(i) {
				steps = append(steps, step{class: c, node: count})
			}
		}
		count++
	}
	return steps, count
}

// optionsFor offers the same steps from each group that may grow by that many nodes.
func (p *packing) optionsFor(groups []*candidate, steps []step, nodes int) (options []*option) {
	takesAll := func(g *candidate) bool {
		return !slices.ContainsFunc(steps, func(s step) bool { return !g.fitOf(s.class).ok() })
	}
	for _, g := range groups {
		if sharers := p.sharers(g, takesAll); len(sharers) > 0 && p.sharedLimit(sharers) >= nodes {
			options = append(options, &option{group: g, sharers: sharers, nodes: nodes, steps: steps})
		}
	}
	return options
}

// holds places the option's pods in the simulation, after those that are taken, and reports whether all fit.
func (p *packing) holds(ctx context.Context, o *option, taken map[*class]int) bool {
	var node *simulator.Node
	for i, s := range o.steps {
		if i == 0 || s.node != o.steps[i-1].node {
			node = p.snapshot.AddNode(ctx, &o.group.template.NodeTemplate)
		}
		if p.snapshot.Place(ctx, s.class.pods[taken[s.class]], node) != nil {
			return false
		}
		taken[s.class]++
	}
	return true
}
