package replacement

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// One loop searches for this much work or time, and confirms what it has found before for as much again.
const (
	searchWork = 5000
	searchTime = 250 * time.Millisecond
	// pausePerWork spaces surveys out while they serve only to show savings.
	pausePerWork = 10 * time.Millisecond
)

// surveyor carries the search for moves from loop to loop.
type surveyor struct {
	// findings has an entry for each node that has been examined. A sweep ends once none is due.
	findings map[types.UID]finding
	last     Survey
	nextAt   time.Time
}

// finding is what the search last made of a node.
type finding struct {
	// target is the id of the group that it has been worth moving to since then, or is empty and why says why not.
	target string
	since  time.Time
	why    string
	// swept means that all targets have been tried in this sweep.
	swept bool
}

// surveying is one loop's part of the search.
type surveying struct {
	*Round
	began    time.Time
	workFrom int
	// planned has the nodes that proposals would buy, and spare how many more nodes each group may lose.
	planned map[*observed.Group][]*simulator.Node
	spare   map[*observed.Group]int
}

func (r *Round) newSurveying() *surveying {
	v := &surveying{Round: r, began: time.Now(), workFrom: r.work, planned: map[*observed.Group][]*simulator.Node{}}
	v.spare = map[*observed.Group]int{}
	for _, group := range r.Cluster.Groups {
		v.spare[group] = r.surplus(group)
	}
	return v
}

// effort is what a part of the search has cost.
type effort struct {
	work int
	time time.Duration
}

func (v *surveying) spent() effort { return effort{v.work - v.workFrom, time.Since(v.began)} }

func (v *surveying) isSpent(e effort, budgets int) bool {
	return !v.options.Moves.SearchAll && (e.work > budgets*searchWork || e.time > time.Duration(budgets)*searchTime)
}

func (r *Round) isOldEnough(s *source) bool { return !r.now.Before(s.oldEnoughAt) }

// surveyMoves finds moves that could all be made together. It leaves the simulation as it was.
func (r *Round) surveyMoves(ctx context.Context) {
	r.plan.Survey = r.last
	if r.Halted || !r.options.Moves.Enabled && r.now.Before(r.nextAt) {
		return
	}
	survey := Survey{NotMoved: map[string]string{}}
	targets := r.findTargets()
	if len(targets) == 0 {
		r.surveyor = surveyor{}
		r.plan.Survey = Survey{}
		return
	}
	defer r.snapshot.Rollback(r.snapshot.Mark())
	v, earlier := r.newSurveying(), r.findings
	sources := v.findSources(targets, survey.NotMoved)
	r.findings = make(map[types.UID]finding, len(sources))
	// Each has its own budget, or moves that never start would keep the search from reaching the other nodes.
	var searching, confirming effort
	for i, s := range sources {
		if s.taken {
			continue
		}
		f, before, account := earlier[s.UID], v.spent(), &confirming
		if !f.swept && !v.isSpent(searching, 1) {
			f = v.examine(ctx, sources[i:], targets[s.Group], earlier)
			f.swept = true
			account = &searching
		} else if target := r.Cluster.Group(f.target); slices.Contains(targets[s.Group], target) && !v.isSpent(confirming, 1) {
			f = v.examine(ctx, sources[i:], []*observed.Group{target}, earlier)
			f.swept = earlier[s.UID].swept && f.target != ""
		}
		account.work += v.spent().work - before.work
		account.time += v.spent().time - before.time
		r.findings[s.UID] = f
		survey.Partial = survey.Partial || !s.taken && (f.why == "" || f.target != "")
		if !s.taken {
			survey.NotMoved[s.Name] = cmp.Or(f.why, "it has yet to be examined")
		}
	}
	if !slices.ContainsFunc(sources, func(s *source) bool { return !r.findings[s.UID].swept }) {
		for uid, f := range r.findings {
			f.swept = false
			r.findings[uid] = f
		}
	}
	for target, nodes := range v.planned {
		r.limits().Add(r.limits().TemplateSize(target), -len(nodes))
	}
	slices.SortStableFunc(r.proposals, compareProposals)
	r.holdForProposals()
	r.nextAt = r.now.Add(time.Duration(v.work-v.workFrom+len(sources)) * pausePerWork)
	r.plan.Survey = survey
	r.surveyed = true
}

// findTargets returns, for each group that may have a better one, those groups with the most preferred first.
func (r *Round) findTargets() map[*observed.Group][]*observed.Group {
	groups := r.Cluster.Groups
	if !slices.ContainsFunc(groups, func(g *observed.Group) bool { return g.Rank != groups[0].Rank || r.priceOf(g).Known }) {
		return nil
	}
	sorted := slices.SortedStableFunc(slices.Values(groups), func(a, b *observed.Group) int { return cmp.Compare(b.Rank, a.Rank) })
	targets := map[*observed.Group][]*observed.Group{}
	for _, from := range groups {
		for _, to := range sorted {
			if len(from.Nodes) > 0 && from.Err == nil && r.mayBeBetter(from, to) {
				targets[from] = append(targets[from], to)
			}
		}
	}
	return targets
}

// findSources puts first the nodes that are old enough, then those that were worth moving, then the dearest for their pods.
func (v *surveying) findSources(targets map[*observed.Group][]*observed.Group, notMoved map[string]string) (sources []*source) {
	for _, node := range v.Cluster.Nodes {
		if len(targets[node.Group]) == 0 {
			continue
		}
		if why := v.screen(node); why != "" {
			notMoved[node.Name] = why
		} else {
			sources = append(sources, v.newSource(node))
		}
	}
	class := func(s *source) (class int) {
		if !v.isOldEnough(s) {
			class += 2
		}
		if v.findings[s.UID].target == "" {
			class++
		}
		return class
	}
	perPod := func(s *source) float64 { return s.price.Hourly / float64(max(s.workload, 1)) }
	slices.SortStableFunc(sources, func(a, b *source) int {
		return cmp.Or(cmp.Compare(class(a), class(b)), cmp.Compare(perPod(b), perPod(a)), cmp.Compare(a.workload, b.workload))
	})
	return sources
}

// examine looks for the best move that begins with the first source, and keeps it in the simulation.
func (v *surveying) examine(ctx context.Context, sources []*source, targets []*observed.Group, earlier map[types.UID]finding) (f finding) {
	first, before := sources[0], v.snapshot.Mark()
	defer v.guard.Recover(contain.Node(first.Name), func() {
		v.snapshot.Rollback(before)
		f = finding{why: contain.ErrPanic.Error()}
	})
	if refusal := v.review(first); refusal != "" {
		return finding{why: refusal}
	}
	var best *proposal
	for _, target := range targets {
		if best != nil && target.Rank < best.target.Rank {
			break
		}
		why := cmp.Or(v.closedTo(target), first.unfit[target])
		if why == "" && v.couldPay(first, target) {
			var p *proposal
			if p, why = v.gather(ctx, sources, target); p != nil && (best == nil || compareProposals(p, best) < 0) {
				best = p
			}
			v.snapshot.Rollback(before)
		}
		f.why = cmp.Or(f.why, why)
	}
	if best != nil {
		best, _ = v.gather(ctx, best.sources, best.target)
	}
	if best == nil {
		return finding{why: cmp.Or(f.why, "no other group would run its pods for less")}
	}
	v.proposals = append(v.proposals, best)
	v.planned[best.target] = append(v.planned[best.target], best.space.opened...)
	v.limits().Add(v.limits().TemplateSize(best.target), len(best.space.opened))
	for _, s := range best.sources {
		s.taken = true
		v.spare[s.Group]--
		own := finding{target: best.target.ID(), since: v.now, swept: true}
		if was := earlier[s.UID]; was.target != "" {
			own.since = was.since
		}
		v.findings[s.UID] = own
	}
	return v.findings[first.UID]
}

// holdForProposals keeps scale-down from giving up a node that a move would have to buy back.
// It gives up on a move that is long overdue and does not merely wait its turn.
func (r *Round) holdForProposals() {
	queued := r.movesUnderway() > 0
	for _, p := range r.proposals {
		overdue := r.now.Sub(r.dueOf(p)) > p.target.Options.ProvisionTime+p.target.Options.StartupTime
		if r.pause() != "" || !r.isOldEnough(p.sources[0]) || overdue && !queued {
			continue
		}
		for name := range p.space.used {
			if r.Cluster.Node(name).Group == p.target {
				r.holdRoom(name, p.sources[0].Name)
			}
		}
	}
}
