package explain

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Trouble is something that an operator should look at.
type Trouble struct {
	Summary string `json:"summary"`
	Detail  string `json:"detail,omitempty"`
	// Route leads to more, if there is any.
	Route string `json:"route,omitempty"`
}

// troubleChecks make the verdict, the gravest first. All is well if none finds anything.
var troubleChecks = []func(*view) []Trouble{
	(*view).loopTroubles,
	(*view).groupTroubles,
	(*view).nodeTroubles,
	(*view).faultTroubles,
	(*view).removalTroubles,
	(*view).podTroubles,
	(*view).overrideTroubles,
}

func (v *view) listTroubles(query url.Values, size int) *List[Trouble] {
	var all []Trouble
	for _, check := range troubleChecks {
		all = append(all, check(v)...)
	}
	l := paginate(paging{"troubles", query, size}, all, func(t Trouble) Trouble { return t })
	l.title = counted(len(all), "thing", "needs", "need") + " attention"
	l.tone = document.Bad
	if len(all) == 0 {
		l.title = "All is well"
		l.tone = document.Good
	}
	l.empty = "The loop runs, no group or node is in trouble, and no pod is refused."
	l.row = func(t Trouble) []document.Cell {
		return []document.Cell{{Text: t.Summary, Link: t.Route, Note: t.Detail}}
	}
	return l
}

// stall is empty while loops end as often as they should.
func (v *view) stall() string {
	if since := time.Since(v.at); v.failure == "" && since > max(2*time.Minute, 3*v.interval) {
		return "No loop has ended for " + span(since)
	}
	return ""
}

func (v *view) loopTroubles() (troubles []Trouble) {
	if v.failure != "" {
		troubles = append(troubles, Trouble{Summary: "The latest loop failed", Detail: sentence(v.failure)})
	}
	if stall := v.stall(); stall != "" {
		troubles = append(troubles, Trouble{Summary: stall, Detail: "Nothing is scaled meanwhile. See the autoscaler's log."})
	}
	if v.halted != "" {
		troubles = append(troubles, Trouble{"Nothing is scaled", v.halted, "nodes?waiting=true"})
	}
	return troubles
}

func (v *view) groupTroubles() (troubles []Trouble) {
	for _, g := range v.groups {
		if trouble := g.trouble(); trouble != "" && g.max > 0 {
			troubles = append(troubles, Trouble{"Group " + g.name + " cannot grow", sentence(trouble), link("group", g.id).Link})
		}
		if g.uncorrected != nil {
			detail := "Their machines may still be paid for. The provider answered: " + withPeriod(g.uncorrected.Error())
			summary := "Group " + g.name + " could not be cleared of failed orders"
			troubles = append(troubles, Trouble{summary, detail, link("group", g.id).Link})
		}
	}
	return troubles
}

func (v *view) nodeTroubles() (troubles []Trouble) {
	add := func(one, many, what string, has func(*node) bool) {
		var names []string
		var detail string
		for i := range v.nodes {
			if n := &v.nodes[i]; has(n) && !n.going {
				names = append(names, n.Name)
				if len(names) == 1 {
					detail = v.ailment(n)
				}
			}
		}
		summary := fmt.Sprintf("%s %s: %s", counted(len(names), "node", one, many), what, some(names))
		if len(names) == 1 {
			troubles = append(troubles, Trouble{summary, detail, link("node", names[0]).Link})
		} else if len(names) > 1 {
			troubles = append(troubles, Trouble{Summary: summary, Route: "nodes?waiting=true"})
		}
	}
	add("is", "are", "not ready", func(n *node) bool { return n.State == observed.Unready })
	add("lacks", "lack", "devices", func(n *node) bool { return n.State != observed.Unready && n.Degraded })
	return troubles
}

// neededAgain are the reasons that make an earlier failure to remove a node moot.
var neededAgain = []scaledown.Reason{
	scaledown.AboveThreshold, scaledown.BlockedByPod, scaledown.NoPlaceForPods, scaledown.DisabledByAnnotation, scaledown.GroupAtMinimum,
}

func (v *view) removalTroubles() (troubles []Trouble) {
	const slowDeletion, recent = 15 * time.Minute, time.Hour
	byNode := map[*node][]*Decision{}
	for _, d := range v.decisionsWhere(func(d *Decision) bool { return d.Kind == "ScaleDown" }) {
		if n := v.node(d.Node); n != nil && !n.CreationTimestamp.After(d.Time) {
			byNode[n] = append(byNode[n], d)
		}
	}
	for n, removals := range byNode {
		var idle string
		if gpus := v.gpus()[n]; gpus.PaidFor > 0 && gpus.InUse == 0 {
			idle = " Its " + counted(gpus.PaidFor, "GPU", "is", "are") + " idle."
		}
		last := removals[0]
		failures := slices.DeleteFunc(slices.Clone(removals), func(d *Decision) bool { return d.Outcome != Failed })
		switch deleting := last.Outcome == InProgress && !last.DeletionRequested.IsZero(); {
		case deleting && v.at.Sub(last.DeletionRequested) > slowDeletion:
			detail := fmt.Sprintf("Its deletion was requested %s ago. %s%s", span(v.at.Sub(last.DeletionRequested)), last.Result, idle)
			troubles = append(troubles, Trouble{"Node " + n.Name + " has not gone", detail, link("node", n.Name).Link})
		case !deleting && len(failures) > 0 && v.at.Sub(failures[0].Ended) < recent && !slices.Contains(neededAgain, n.kept.Reason):
			detail := fmt.Sprintf("%s failed. %s%s", count(len(failures), "attempt"), failures[0].Result, idle)
			troubles = append(troubles, Trouble{"Node " + n.Name + " could not be removed", detail, link("node", n.Name).Link})
		}
	}
	slices.SortFunc(troubles, func(a, b Trouble) int { return strings.Compare(a.Summary, b.Summary) })
	return troubles
}

func (v *view) podTroubles() (troubles []Trouble) {
	// A claim is made moments after its pod.
	const claimTime = time.Minute
	var refused, unclaimed, unscheduled []*outlook
	for _, o := range v.unbound() {
		switch {
		case o.state == "Refused" && o.gang == "":
			refused = append(refused, o)
		case o.lacksClaim && v.at.Sub(o.pod.CreationTimestamp.Time) > claimTime:
			unclaimed = append(unclaimed, o)
		case v.isLeftUnscheduled(o):
			unscheduled = append(unscheduled, o)
		}
	}
	add := func(summary string, pods []*outlook) {
		if len(pods) == 0 {
			return
		}
		like := byReason(pods)
		example := like[0][0]
		t := Trouble{summary, "Such as " + nameOf(example.pod) + ": " + strings.TrimPrefix(example.summary, refusedPrefix), "reasons"}
		if len(like) == 1 {
			t.Route = link("pod", nameOf(pods[0].pod)).Link
		}
		troubles = append(troubles, t)
	}
	add("No group takes "+count(len(refused), "pod"), refused)
	add(counted(len(unclaimed), "pod", "waits", "wait")+" for a ResourceClaim", unclaimed)
	add(counted(len(unscheduled), "pod", "has", "have")+" room, but no node", unscheduled)
	for _, gang := range v.gangs {
		if gang.State == gangs.Refused || gang.State == gangs.BackedOff {
			name := gangName(gang)
			troubles = append(troubles, Trouble{"Gang " + name + " gets no nodes", gang.Summary, link("gang", name).Link})
		}
	}
	return troubles
}

// isLeftUnscheduled finds a pod that kube-scheduler goes on refusing although the simulation places it, so that nothing is
// bought for it. Other schedulers have queues, in which a pod may rightly wait.
func (v *view) isLeftUnscheduled(o *outlook) bool {
	const patience = 10 * time.Minute
	n := v.node(o.node)
	return o.state == "Fits" && o.gang == "" && n != nil && podkind.Unschedulable(o.pod) &&
		cmp.Or(o.pod.Spec.SchedulerName, corev1.DefaultSchedulerName) == corev1.DefaultSchedulerName &&
		v.at.Sub(o.pod.CreationTimestamp.Time) > patience && v.at.Sub(observed.Since(n.Node)) > patience
}

func (v *view) overrideTroubles() (troubles []Trouble) {
	for _, problem := range v.overrideProblems {
		summary := "Template override " + problem.Key + " is faulty"
		troubles = append(troubles, Trouble{summary, problem.Text, link("group", problem.Group).Link})
	}
	return troubles
}
