package explain

import (
	"fmt"
	"net/url"
	"slices"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
)

// Overview is the status page. Each list is the start of one that has a route of its own.
type Overview struct {
	Time   time.Time `json:"time"`
	DryRun bool      `json:"dryRun"`
	// Halted says why nothing is scaled, and Failure why the latest loop failed.
	Halted  string `json:"halted,omitempty"`
	Failure string `json:"failure,omitempty"`
	// Troubles has no items while all is well.
	Troubles     *List[Trouble]   `json:"troubles"`
	Nodes        int              `json:"nodes"`
	PendingPods  int              `json:"pendingPods"`
	GPUs         GPUs             `json:"gpus"`
	Groups       *List[GroupSize] `json:"groups"`
	WaitingNodes *List[*Node]     `json:"waitingNodes"`
	Reasons      *List[Reason]    `json:"reasons"`
	Decisions    *List[*Decision] `json:"decisions"`
	Gangs        *List[*Gang]     `json:"gangs"`
	Requests     *List[*Custom]   `json:"provisioningRequests"`
	IdleNodes    *List[*IdleNode] `json:"idleNodes"`
}

func (v *view) overview() *Overview {
	const rows = 10
	d := &Overview{
		Time: v.at, DryRun: v.Options.DryRun, Halted: v.halted, Failure: v.failure, Nodes: len(v.nodes), PendingPods: len(v.unbound()),
		Troubles: v.listTroubles(nil, rows),
		Groups:   v.listGroups(nil, 2*rows), WaitingNodes: v.listNodes(url.Values{"waiting": {"true"}}, rows),
		Reasons: v.listReasons(nil, rows), Decisions: v.listDecisions(nil, rows),
		Gangs: v.listGangs(nil, rows), Requests: v.listObjects(apis.ProvisioningRequest, nil, rows),
		IdleNodes: v.listIdleNodes(nil, rows/2),
	}
	for _, gpus := range v.gpus() {
		d.GPUs.add(gpus)
	}
	return d
}

// Sections implements document.Document.
func (d *Overview) Sections() []document.Section {
	totals := document.Section{Facts: []document.Fact{
		{Name: "Nodes", Cell: document.Cell{Text: fmt.Sprint(d.Nodes), Link: "nodes"}},
		{Name: "Pending pods", Cell: document.Cell{Text: fmt.Sprint(d.PendingPods), Link: "pods"}},
		{Name: "GPUs in use, of those paid for", Cell: d.GPUs.cell()},
		fact("Last loop", span(time.Since(d.Time))+" ago, at "+clock(d.Time)),
	}}
	return slices.Concat(d.Troubles.Sections(), []document.Section{totals}, d.Groups.Sections(), d.WaitingNodes.unlessEmpty(),
		d.Gangs.unlessEmpty(), d.Requests.unlessEmpty(), d.Reasons.unlessEmpty(), d.IdleNodes.unlessEmpty(), d.Decisions.Sections())
}
