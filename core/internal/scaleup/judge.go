package scaleup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"

	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/utilization"
)

// bracket holds classes with the same constraints, between whose sizes lies the room of no group's empty node.
// Each group judges one of them for all.
type bracket struct {
	index   int
	classes []*class
	// selector spares the plugins the groups that the pods do not select.
	selector simulator.NodeSelector
	// placed counts the classes at the start of the list that have no pod left.
	placed int
	// revision changes between two rounds if an estimate for the classes may have. surroundings are those of the last round.
	revision     int
	surroundings uint64
	reach        reach
	// needsNoGPU means that a group without GPUs takes the classes in this round.
	needsNoGPU bool
}

// reach says on what, besides the node, a pod's fit depends.
type reach int

const (
	ownNode reach = iota
	// domains means the counts of pods and nodes in topology domains.
	domains
	anywhere
)

// next returns a class that has pods without a place, or nil.
func (b *bracket) next() *class {
	for ; b.placed < len(b.classes); b.placed++ {
		if c := b.classes[b.placed]; len(c.pods) > 0 {
			return c
		}
	}
	return nil
}

// addClasses sorts classes into new brackets.
func (p *packing) addClasses(classes []*class) {
	if len(classes) == 0 {
		return
	}
	var cpus, memories []int64
	for _, template := range p.Templates {
		for _, node := range []*simulator.NodeTemplate{&template.NodeTemplate, template.Declared} {
			if node != nil {
				milliCPU, memory := p.snapshot.RoomOf(node)
				cpus = append(cpus, milliCPU)
				memories = append(memories, memory)
			}
		}
	}
	slices.Sort(cpus)
	slices.Sort(memories)
	below := func(rooms []int64, need int64) int {
		return sort.Search(len(rooms), func(i int) bool { return rooms[i] >= need })
	}
	stopped := sets.New[string]()
	for key := range p.stops {
		stopped.Insert(key.class)
	}

	type bracketKey struct {
		class       simulator.Class
		cpu, memory int
	}
	byKey := map[bracketKey]*bracket{}
	for _, c := range classes {
		key := bracketKey{c.key.AnySize(), below(cpus, c.sample.Requests().MilliCPU), below(memories, c.sample.Requests().Memory)}
		if len(stopped) > 0 && stopped.Has(c.key.String()) {
			key = bracketKey{c.key, -1, -1}
		}
		if byKey[key] == nil {
			byKey[key] = &bracket{index: len(p.brackets), selector: p.snapshot.NodeSelectorOf(c.sample)}
			p.brackets = append(p.brackets, byKey[key])
		}
		c.bracket = byKey[key]
		c.bracket.classes = append(c.bracket.classes, c)
		c.rank = len(p.classes)
		p.classes = append(p.classes, c)
	}
	for _, g := range p.groups {
		g.fits = append(g.fits, make([]*fit, len(byKey))...)
		g.judgedAt = 0
	}
}

// fit is the verdict of a group's empty node on a bracket. It is nil until there is one.
type fit struct {
	refusal []string
	// gpus and devices are the shares of the node's GPUs and other devices that one pod takes.
	gpus, devices float64
	// final means that the rest of the plan cannot lift the refusal.
	final bool
}

var notSelected = &fit{refusal: []string{simulator.ReasonNotSelected}, final: true}

func (f *fit) ok() bool { return f != nil && len(f.refusal) == 0 }

func (f *fit) reasons() []string {
	if f == nil {
		return nil
	}
	return f.refusal
}

func (g *candidate) fitOf(c *class) *fit { return g.fits[c.bracket.index] }

// judge tries each bracket on a fresh node of the group. A monotone one is tried once per plan.
func (p *packing) judge(ctx context.Context, g *candidate) {
	defer p.snapshot.Rollback(p.snapshot.Mark())
	var node *simulator.Node
	var taken []*bracket
	g.undecided = nil
	for i, b := range p.brackets {
		c := b.next()
		if c == nil {
			continue
		}
		if last := g.fits[i]; last == nil || !c.key.Monotone() && !last.final {
			if reason := cmp.Or(p.stopped(g.Group, c.key), p.heldBack(g, c)); reason != "" {
				g.fits[i] = &fit{refusal: []string{reason}}
			} else {
				if node == nil {
					node = p.snapshot.AddNode(ctx, &g.template.NodeTemplate)
				}
				g.fits[i] = notSelected
				if b.selector.Selects(node) {
					g.fits[i] = p.try(ctx, c.pods[0], node)
				}
			}
		}
		if g.fits[i].ok() {
			taken = append(taken, b)
		}
		if !c.key.Monotone() && !g.fits[i].final {
			g.undecided = append(g.undecided, b)
		}
	}
	g.intake = p.intakeOf(g, taken)
}

func (p *Planner) try(ctx context.Context, pod *simulator.Pod, node *simulator.Node) *fit {
	defer p.snapshot.Rollback(p.snapshot.Mark())
	if refusal := p.snapshot.Place(ctx, pod, node); refusal != nil {
		return &fit{refusal: refusal.Reasons, final: refusal.Final}
	}
	// A node without CPU or memory cannot be measured, and then any order of pods will do.
	u, _ := utilization.Meter{Snapshot: p.snapshot, GPUs: p.options.GPUDrivers}.Measure(node, []*simulator.Pod{pod}, nil)
	return &fit{gpus: u.GPU, devices: u.Devices}
}

// intake is what a group's empty node takes. Groups with one size of node and the same verdicts share it.
type intake struct {
	brackets []*bracket
	hasGPUs  bool
	// work has the largest class first, and is as of this round. A change makes a new list.
	work  []work
	round int
	// reach is the widest of the work's.
	reach reach
}

// work is a class as one round sees it.
type work struct {
	*class
	waiting  int
	mayOpen  bool
	revision int
}

func (p *packing) intakeOf(g *candidate, taken []*bracket) *intake {
	has := g.template.Node.Status.Allocatable
	milliCPU, memory := float64(max(has.Cpu().MilliValue(), 1)), float64(max(has.Memory().Value(), 1))
	key := fmt.Append(nil, milliCPU, memory, g.template.GPUs > 0)
	for _, b := range taken {
		key = fmt.Append(key, ";", b.index, g.fits[b.index].gpus, g.fits[b.index].devices)
	}
	if known := p.intakes[string(key)]; known != nil {
		return known
	}
	in := &intake{brackets: taken, hasGPUs: g.template.GPUs > 0}
	for _, b := range taken {
		for _, c := range b.classes[b.placed:] {
			in.work = append(in.work, work{class: c, waiting: -1})
		}
	}
	size := func(w work) float64 {
		requests, f := w.sample.Requests(), g.fitOf(w.class)
		return float64(requests.MilliCPU)/milliCPU + float64(requests.Memory)/memory + f.gpus + f.devices
	}
	slices.SortFunc(in.work, func(a, b work) int { return cmp.Or(cmp.Compare(size(b), size(a)), cmp.Compare(a.rank, b.rank)) })
	p.intakes[string(key)] = in
	return in
}

// workOf returns the classes that the group takes in this round.
func (p *packing) workOf(g *candidate) []work {
	in := g.intake
	if in.round == p.round {
		return in.work
	}
	in.round = p.round
	// Waste is a share, so enough CPU pods beside a few GPU pods would make GPU nodes look thrifty.
	opensForAll := !p.expander.LeadsWithLeastWaste() || !in.hasGPUs
	current := func(w work) work {
		return work{w.class, len(w.pods), opensForAll || !w.bracket.needsNoGPU, w.bracket.revision}
	}
	if slices.ContainsFunc(in.work, func(w work) bool { return w != current(w) }) {
		last := in.work
		in.work = nil
		for _, w := range last {
			if len(w.pods) > 0 {
				in.work = append(in.work, current(w))
			}
		}
	}
	in.reach = ownNode
	for _, b := range in.brackets {
		in.reach = max(in.reach, b.reach)
	}
	return in.work
}

// revise notes the brackets to which the rest of the cluster no longer looks as it did in the last round.
func (p *packing) revise() {
	for _, g := range p.groups {
		// An estimate for such a bracket also places pods on the nodes that are planned.
		if g.grown {
			for _, b := range g.undecided {
				b.revision++
			}
		}
		g.grown = false
	}
	keys := sets.New[string]()
	for _, b := range p.brackets {
		b.needsNoGPU = false
		b.reach = ownNode
		c := b.next()
		if c == nil || c.key.Local() && !p.entangled {
			continue
		}
		surroundings, known := p.snapshot.Surroundings(c.sample, c.key, keys)
		b.reach = domains
		if !known || p.daemonsRepel {
			b.reach = anywhere
		}
		if b.reach == anywhere || surroundings != b.surroundings {
			b.surroundings = surroundings
			b.revision++
		}
	}
	p.topologyKeys = sets.List(keys)
}

func revisions(brackets []*bracket) int {
	sum := 1
	for _, b := range brackets {
		sum += b.revision
	}
	return sum
}

// judgeUsable begins a round. It returns the groups that may grow, each with what it takes now.
func (p *packing) judgeUsable(ctx context.Context) []*candidate {
	p.round++
	p.revise()
	usable := slices.DeleteFunc(slices.Clone(p.groups), func(g *candidate) bool {
		return g.judgedAt > 0 && len(g.intake.work)+len(g.undecided) == 0 || p.limit(g) == 0
	})
	for _, g := range usable {
		if g.judgedAt != revisions(g.undecided) {
			p.judge(ctx, g)
			g.judgedAt = revisions(g.undecided)
		}
		for _, b := range g.intake.brackets {
			b.needsNoGPU = b.needsNoGPU || !g.intake.hasGPUs
		}
	}
	return usable
}

func (p *packing) verdicts(ctx context.Context) (considered, unhelped []Unhelped) {
	judgeAll := p.options.ScaleUp.JudgeSkippedGroups
	full := make([][]string, len(p.groups))
	for i, g := range p.groups {
		if judgeAll && g.template != nil {
			p.judge(ctx, g)
		}
		if _, why := p.room(g); why != "" {
			full[i] = []string{why}
		}
	}
	verdicts, refused := make([][]Verdict, len(p.brackets)), make([]bool, len(p.brackets))
	for b := range p.brackets {
		verdicts[b] = make([]Verdict, len(p.groups))
		for i, g := range p.groups {
			reasons := g.fits[b].reasons()
			if full[i] != nil && (!judgeAll || len(reasons) == 0) {
				reasons = full[i]
			}
			verdicts[b][i] = Verdict{Group: g.Group, Reasons: reasons}
		}
		// A group without a reason will take the pods in a later loop.
		refused[b] = !slices.ContainsFunc(verdicts[b], func(v Verdict) bool { return len(v.Reasons) == 0 })
	}
	for _, c := range p.classes {
		considered = append(considered, Unhelped{Pods: c.all, Verdicts: verdicts[c.bracket.index]})
		c.unhelped = len(c.pods) > 0 && refused[c.bracket.index]
		if c.unhelped {
			unhelped = append(unhelped, Unhelped{Pods: c.pods, Verdicts: verdicts[c.bracket.index]})
		}
	}
	return considered, unhelped
}
