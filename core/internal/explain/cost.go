package explain

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/cost"
)

// Cost says what the autoscaled groups pay for, and what of that is idle.
type Cost struct {
	Time time.Time `json:"time"`
	GPUs GPUs      `json:"gpus"`
	// Hourly and IdleHourly leave out the Unpriced groups, and are absent if no group has a price.
	Hourly     *float64         `json:"hourly,omitempty"`
	IdleHourly *float64         `json:"idleHourly,omitempty"`
	Unpriced   []string         `json:"unpriced,omitempty"`
	Groups     []GroupCost      `json:"groups"`
	Causes     []CauseCost      `json:"causes"`
	IdleNodes  *List[*IdleNode] `json:"idleNodes"`
	Moves      *Moves           `json:"moves,omitempty"`
}

// GroupCost is one group's part. Its amounts of money are absent without a price.
type GroupCost struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	// Machines are those that run, whether or not they have registered.
	Machines    int      `json:"machines"`
	GPUs        GPUs     `json:"gpus"`
	HourlyPrice *float64 `json:"hourlyPrice,omitempty"`
	Hourly      *float64 `json:"hourly,omitempty"`
	Idle
}

// Idle is what is paid for and not requested.
type Idle struct {
	IdleGPUs   float64  `json:"idleGPUs"`
	IdleHourly *float64 `json:"idleHourly,omitempty"`
}

// CauseCost is what is idle for one cause, which is named as in the metric idle_gpus_count.
type CauseCost struct {
	Cause cost.Cause `json:"cause"`
	Idle
}

// IdleNode has idle GPUs, or has a price and neither GPUs nor work.
type IdleNode struct {
	Name  string `json:"name"`
	Group string `json:"group"`
	CauseCost
	Summary string `json:"summary"`
	Release string `json:"release,omitempty"`
}

// money is nil for an amount that is not known.
func money(amount float64, known bool) *float64 {
	if !known {
		return nil
	}
	return new(math.Round(amount*1e6) / 1e6)
}

func moneyText(amount *float64) string {
	switch {
	case amount == nil:
		return ""
	case *amount != 0 && math.Abs(*amount) < 0.1:
		return fmt.Sprintf("%.4f", *amount)
	}
	return fmt.Sprintf("%.2f", *amount)
}

func idleOf(idle cost.Idle, priced bool) Idle {
	return Idle{IdleGPUs: math.Round(100*idle.GPUs) / 100, IdleHourly: money(idle.Hourly, priced)}
}

func (i Idle) cells() []document.Cell {
	return []document.Cell{{Text: fmt.Sprint(i.IdleGPUs)}, {Text: moneyText(i.IdleHourly)}}
}

func dearestFirst(a, b cost.Idle) int {
	return cmp.Or(cmp.Compare(b.Hourly, a.Hourly), cmp.Compare(b.GPUs, a.GPUs))
}

func (g *group) price() cacontext.Price {
	if g.template == nil {
		return cacontext.Price{}
	}
	return g.template.Price
}

func (v *view) cost(query url.Values) document.Document {
	d := &Cost{Time: v.at, Groups: []GroupCost{}, Causes: []CauseCost{}, IdleNodes: v.listIdleNodes(query, pageSize), Moves: v.moves()}
	var hourly, idleHourly float64
	var anyPriced bool
	byCause, priced := map[cost.Cause]cost.Idle{}, map[cost.Cause]bool{}
	for _, g := range v.bill.Groups {
		name, known := v.byID[g.ID].name, g.Price.Known
		var idle cost.Idle
		for cause, part := range g.Idle {
			idle = idle.Plus(part)
			byCause[cause] = byCause[cause].Plus(part)
			priced[cause] = priced[cause] || known
		}
		entry := GroupCost{
			Name: name, ID: g.ID, Machines: g.Machines, HourlyPrice: money(g.Price.Hourly, known), Hourly: money(g.Hourly(), known),
			Idle: idleOf(idle, known),
		}
		entry.GPUs.add(GPUs{InUse: g.Requested, PaidFor: g.GPUs})
		d.GPUs.add(entry.GPUs)
		d.Groups = append(d.Groups, entry)
		hourly += g.Hourly()
		idleHourly += idle.Hourly
		anyPriced = anyPriced || known
		if !known && g.Machines > 0 {
			d.Unpriced = append(d.Unpriced, name)
		}
	}
	d.Hourly = money(hourly, anyPriced)
	d.IdleHourly = money(idleHourly, anyPriced)
	for _, cause := range slices.SortedFunc(maps.Keys(byCause), func(a, b cost.Cause) int {
		return cmp.Or(dearestFirst(byCause[a], byCause[b]), cmp.Compare(a, b))
	}) {
		if byCause[cause] != (cost.Idle{}) {
			d.Causes = append(d.Causes, CauseCost{cause, idleOf(byCause[cause], priced[cause])})
		}
	}
	return d
}

// listIdleNodes puts nodes without a price after those that cost something, in order of their idle GPUs.
func (v *view) listIdleNodes(query url.Values, size int) *List[*IdleNode] {
	nodes := slices.Clone(v.bill.IdleNodes)
	slices.SortStableFunc(nodes, func(a, b cost.IdleNode) int { return dearestFirst(a.Idle, b.Idle) })
	l := paginate(paging{route: "cost", query: query, size: size}, nodes, func(idle cost.IdleNode) *IdleNode {
		n := v.node(idle.Name)
		fate := v.describeNode(n)
		d := &IdleNode{
			Name: n.Name, Group: n.group.name, CauseCost: CauseCost{idle.Cause, idleOf(idle.Idle, n.group.price().Known)},
			Summary: strings.TrimSpace(fate.Trouble + " " + fate.Summary), Release: fate.Release,
		}
		switch {
		case idle.Holder != "":
			d.Summary = "It holds room for " + idle.Holder + "."
		case idle.Cause == cost.Starting && len(fate.Lacks) > 0:
			d.Summary = "It waits for " + strings.Join(fate.Lacks, ", ") + "."
		}
		return d
	})
	l.title = "Dearest idle nodes"
	l.columns = []string{"Node", "Idle GPUs", "Per hour", "Cause", "What keeps it"}
	l.row = func(d *IdleNode) []document.Cell {
		why := d.Summary
		if d.Release != "" {
			why += " To release it, " + d.Release + "."
		}
		return slices.Concat([]document.Cell{link("node", d.Name)}, d.cells(), []document.Cell{causeCell(d.Cause), {Text: why}})
	}
	return l
}

func causeCell(cause cost.Cause) document.Cell {
	return document.Text(strings.ReplaceAll(string(cause), "_", " "))
}

func unpricedFact(groups []string) document.Fact {
	if len(groups) == 0 {
		return document.Fact{}
	}
	return fact("Without a price", some(groups)+"; give hourlyPrice in the template overrides")
}

// Sections implements document.Document.
func (d *Cost) Sections() []document.Section {
	sections := []document.Section{{Title: "Cost", Facts: []document.Fact{
		fact("Per hour", moneyText(d.Hourly)),
		fact("Of that, idle", moneyText(d.IdleHourly)),
		{Name: "GPUs in use, of those paid for", Cell: d.GPUs.cell()},
		unpricedFact(d.Unpriced),
		fact("As of", clock(d.Time)),
	}}}
	if len(d.Causes) > 0 {
		causes := document.Section{Title: "Idle, by cause", Columns: []string{"Cause", "Idle GPUs", "Per hour"}}
		for _, c := range d.Causes {
			causes.Rows = append(causes.Rows, append([]document.Cell{causeCell(c.Cause)}, c.cells()...))
		}
		sections = append(sections, causes)
	}
	groups := document.Section{
		Title: "Groups", Columns: []string{"Group", "Machines", "Price", "Per hour", "GPUs in use", "Idle GPUs", "Idle per hour"},
	}
	for _, g := range d.Groups {
		groups.Rows = append(groups.Rows, append([]document.Cell{
			groupLink(g.Name, g.ID), document.Number(g.Machines),
			{Text: moneyText(g.HourlyPrice)}, {Text: moneyText(g.Hourly)}, g.GPUs.cell(),
		}, g.cells()...))
	}
	return slices.Concat(sections, d.IdleNodes.Sections(), d.Moves.sections(), []document.Section{groups})
}

// CostChange is what the groups' targets cost for an hour, before and after a plan.
type CostChange struct {
	Before float64 `json:"before"`
	After  float64 `json:"after"`
	// Unpriced groups have or get nodes, and are left out.
	Unpriced []string `json:"unpriced,omitempty"`
}

// costChangeOf returns nil if no group has a price.
func costChangeOf(groups []GroupChange) *CostChange {
	if !slices.ContainsFunc(groups, func(g GroupChange) bool { return g.HourlyPrice != nil }) {
		return nil
	}
	var before, after float64
	var unpriced []string
	for _, g := range groups {
		if g.HourlyPrice != nil {
			before += float64(g.From) * *g.HourlyPrice
			after += float64(g.To) * *g.HourlyPrice
		} else if g.From+g.To > 0 {
			unpriced = append(unpriced, g.Name)
		}
	}
	return &CostChange{Before: *money(before, true), After: *money(after, true), Unpriced: unpriced}
}

func (c *CostChange) section() document.Section {
	if c == nil {
		return document.Section{}
	}
	change := moneyText(money(c.After-c.Before, true))
	if c.After > c.Before {
		change = "+" + change
	}
	return document.Section{
		Title: "Hourly cost",
		Lines: []string{fmt.Sprintf("%s now, %s then (%s)", moneyText(&c.Before), moneyText(&c.After), change)},
		Facts: []document.Fact{unpricedFact(c.Unpriced)},
	}
}
