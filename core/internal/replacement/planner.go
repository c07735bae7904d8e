package replacement

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/limits"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// Planner follows replacements from loop to loop. It belongs to the loop's goroutine.
type Planner struct {
	options  config.Options
	owner    string
	snapshot *simulator.Snapshot
	rules    *drain.Rules
	gangs    *gangs.Index
	guard    *contain.Guard
	// schedule is nil if moves may start at any time.
	schedule *cron.SpecSchedule

	// began is the time of this process's first loop.
	began  time.Time
	active []*replacement
	// ended has the ids of recent replacements, whose records a lagging watch may yet show.
	ended map[string]time.Time
	// firstSeen is empty while repair is off.
	firstSeen map[types.UID]map[string]metav1.Time
	// holders are the pods that had a failed device in the last loop.
	holders sets.Set[types.UID]
	history
	surveyor
}

// replacement is a move or a repair under way.
type replacement struct {
	record
	// sources are the nodes that it began with, or that still had its record when this process started.
	sources []*corev1.Node
	pods    int
	// resumed means that an earlier process began it, and may or may not have ordered.
	resumed bool
	// hadRoom means that the new room has been usable, and the sources are closed to new pods.
	hadRoom bool
	// waitsFor is the last loop's account of it.
	waitsFor string
	// draining is the source whose removal has been asked for, if any.
	draining types.UID
	// tookEffect means that a source has been removed, or that pods have been asked to leave ahead of others.
	tookEffect bool
	// evicted are the controllers of the ready pods that have had to leave.
	evicted sets.Set[types.UID]
}

func (p *replacement) ordered() int { return p.To - p.From }

// Input is what one loop knows once it has planned for pending pods.
type Input struct {
	Cluster   *observed.Cluster
	State     clusterstate.State
	Templates map[string]*cacontext.TemplateNodeInfo
	Underway  scaledown.Underway
	ScaleUp   scaleup.Plan
	// Held names the nodes that gangs count on.
	Held map[string]string
	// Halted means that nothing is scaled in this loop, and that pending pods are not in the simulation.
	Halted bool
}

// NewPlanner returns a planner that has seen no loop. The options must have passed Validate.
func NewPlanner(rules *drain.Rules, snapshot *simulator.Snapshot, members *gangs.Index, guard *contain.Guard) *Planner {
	options := rules.Options
	// Only scale-down takes away the nodes that a move leaves spare.
	options.Moves.Enabled = options.Moves.Enabled && options.ScaleDown.Enabled
	when, _ := parseSchedule(options.Moves.Schedule)
	return &Planner{
		options: options, owner: options.Namespace + "/" + options.Lease, snapshot: snapshot, rules: rules, gangs: members, guard: guard,
		schedule: when, ended: map[string]time.Time{}, history: newHistory(),
	}
}

// Round is the making of one plan, on either side of scale-down's.
type Round struct {
	*Planner
	Input
	plan Plan
	now  time.Time

	// sourceOf and effects are the records and taints that nodes are to have. Those that are starting get them with their order.
	sourceOf map[*observed.Node]*replacement
	effects  map[*observed.Node]corev1.TaintEffect
	starting sets.Set[*observed.Node]
	// lasting has a fault of each node on which one has lasted for its wait.
	lasting map[*observed.Node]*observed.Fault
	// ordered counts this loop's orders by group.
	ordered map[*observed.Group]int
	// ledger and ready are made on first use.
	ledger *limits.Ledger
	ready  map[types.UID]replicas
	// work counts the pods and nodes that have been simulated.
	work int
	// proposals are those of a survey that this loop has made, of which tries have been weighed again for a start.
	surveyed  bool
	proposals []*proposal
	tries     int
}

// Open follows the replacements under way, starts repairs, and looks for moves. The room that is counted on stays in
// the simulation, and what the plan has so far is for scale-down to respect.
func (p *Planner) Open(ctx context.Context, in Input) (*Round, *Plan) {
	r := &Round{
		Planner: p, Input: in, now: in.Cluster.Now,
		plan: Plan{
			Withdraw: map[string]int{}, Held: map[string]scaledown.Kept{}, Shrinking: map[string]int{}, Stopped: map[string]string{},
			Awaited: sets.New[*observed.Group](),
		},
		sourceOf: map[*observed.Node]*replacement{}, effects: map[*observed.Node]corev1.TaintEffect{}, starting: sets.New[*observed.Node](),
		ordered: map[*observed.Group]int{}, lasting: map[*observed.Node]*observed.Fault{},
	}
	p.began = cmp.Or(p.began, r.now)
	r.Underway = in.Underway.Clone()
	for _, order := range in.ScaleUp.Orders {
		r.ordered[order.Group] += order.To - order.From
	}
	r.findBroken()
	r.learn()
	r.openBreakers()
	r.resume()
	r.followAll(ctx)
	r.noteSuccessors()
	r.startRepairs(ctx)
	r.surveyMoves(ctx)
	return r, &r.plan
}

// Close starts the moves that scale-down has not made needless, and finishes the plan.
func (r *Round) Close(ctx context.Context, down *scaledown.Plan) Plan {
	for _, node := range down.Removals {
		r.Underway.Add(node.Node, !node.Empty())
	}
	// Such a node may be gone by the next loop, and is no loss.
	for _, node := range slices.Concat(down.Removals, r.plan.Removals) {
		delete(r.members, node.UID)
	}
	r.startMoves(ctx, down)
	r.planMarks()
	return r.plan
}

// Begun takes note of the starts whose sources have been marked.
func (p *Planner) Begun(starts []Start) {
	for _, start := range starts {
		p.active = append(p.active, start.replacement)
	}
}

// resume takes on the records that this process has not written. Only a node's own record makes it a source.
func (r *Round) resume() {
	maps.DeleteFunc(r.ended, func(_ string, at time.Time) bool { return r.now.Sub(at) > time.Hour })
	known := len(r.active)
	for _, node := range r.Cluster.Nodes {
		if node.Leaving || !r.isMarked(node) {
			continue
		}
		found := noteOf(node.Node).Record
		if found == nil || !r.ended[found.ID].IsZero() || slices.ContainsFunc(r.active[:known], func(p *replacement) bool {
			return slices.ContainsFunc(p.sources, func(n *corev1.Node) bool { return n.UID == node.UID })
		}) {
			continue
		}
		i := slices.IndexFunc(r.active[known:], func(p *replacement) bool { return p.ID == found.ID })
		if i < 0 {
			i = len(r.active) - known
			r.active = append(r.active, &replacement{record: *found, resumed: true, evicted: sets.New[types.UID]()})
		}
		p := r.active[known+i]
		p.sources = append(p.sources, node.Node)
		p.hadRoom = p.hadRoom || p.Reason != Repair && effectOn(node.Node) == corev1.TaintEffectNoSchedule
		for _, pod := range node.Sim.Pods() {
			if !pod.DaemonSetOrStatic() {
				p.pods++
				p.noteEvicted(pod.Pod) // its siblings may have been
			}
		}
	}
}

// start plans a replacement's first step. Its pods are in the simulation where they are to go.
func (r *Round) start(began record, target *observed.Group, sources []*observed.Node, space *room, detail string) {
	began.ID = digest.Of([]string{string(sources[0].UID), r.now.String()})[:8]
	began.Target = target.ID()
	began.From = target.Target + r.ordered[target]
	began.To = began.From + len(space.opened)
	began.Started = metav1.NewTime(r.now.Truncate(time.Second))
	began.Deadline = r.deadlineFor(target)
	p := &replacement{record: began, pods: len(space.moved), evicted: sets.New[types.UID]()}
	start := Start{Order: scaleup.Order{Group: target, From: p.From, To: p.To}, replacement: p}
	for _, node := range sources {
		p.sources = append(p.sources, node.Node)
		r.starting.Insert(node)
		r.claim(p, node)
		start.Marks = append(start.Marks, r.markOf(node))
	}
	r.hold(p, space)
	r.ordered[target] += p.ordered()
	r.limits().Add(r.limits().TemplateSize(target), p.ordered())
	start.Status = r.statusOf(p, Starting, detail)
	r.plan.Starts = append(r.plan.Starts, start)
}

func (r *Round) deadlineFor(target *observed.Group) metav1.Time {
	return metav1.NewTime(r.now.Add(patienceFor(target)).Truncate(time.Second))
}

// patienceFor is how long a replacement waits for the group's new node, or for the pods that moved to it.
func patienceFor(target *observed.Group) time.Duration {
	return target.Options.ProvisionTime + target.Options.StartupTime
}

// claim gives a source its record and its taint, and keeps scale-down away from it.
func (r *Round) claim(p *replacement, node *observed.Node) {
	r.sourceOf[node] = p
	r.effects[node] = corev1.TaintEffectPreferNoSchedule
	if p.Reason == Repair || p.hadRoom {
		r.effects[node] = corev1.TaintEffectNoSchedule
	}
	r.plan.Held[node.Name] = scaledown.Kept{Reason: scaledown.InReplacement, Detail: "it is being replaced"}
}

// hold keeps the nodes that are to take the pods.
func (r *Round) hold(p *replacement, space *room) {
	for name := range space.used {
		r.holdRoom(name, p.sources[0].Name)
	}
	if space.waitsFor+len(space.opened) > 0 {
		r.plan.Awaited.Insert(space.target)
	}
}

func (r *Round) holdRoom(name, source string) {
	if r.plan.Held[name].Reason == 0 {
		r.plan.Held[name] = scaledown.Kept{Reason: scaledown.InReplacement, Detail: "it holds room for the pods of " + source}
	}
}

func (r *Round) statusOf(p *replacement, step Step, detail string) *Status {
	status := &Status{
		ID: p.ID, Reason: p.Reason, Target: p.Target, TargetID: p.Target, Nodes: p.ordered(), Pods: p.pods, Saving: p.Saving,
		Step: step, Detail: detail,
	}
	if target := r.Cluster.Group(p.Target); target != nil {
		status.Target = target.Name()
	}
	for _, node := range p.sources {
		status.Sources = append(status.Sources, node.Name)
	}
	return status
}
