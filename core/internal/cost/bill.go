package cost

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
)

// Input is what one loop saw and decided.
type Input struct {
	Cluster   *observed.Cluster
	State     clusterstate.State
	Templates map[string]*cacontext.TemplateNodeInfo
	// Usage is what Measure returned.
	Usage      []Usage
	Placements []scaleup.Placement
	// HeldForGangs has the gang's title by node name.
	HeldForGangs map[string]string
	// Kept is nil if scale-down was not planned.
	Kept              map[string]scaledown.Kept
	ScaleDownDisabled bool
}

// Bill is what the autoscaled groups pay for at one moment. It is immutable, and may be read beside the loop.
type Bill struct {
	// Groups are in the cluster's order, and IdleNodes in order of name.
	Groups    []*Group
	IdleNodes []IdleNode
}

// Group is one group's part of a bill. Its requested and its idle GPUs add up to GPUs.
type Group struct {
	ID    string
	Price cacontext.Price
	// Machines are those that run, whether or not they have registered.
	Machines  int
	GPUs      int
	Requested float64
	Idle      map[Cause]Idle
}

// Hourly is what the group costs. It means nothing unless the price is known.
func (g *Group) Hourly() float64 { return float64(g.Machines) * g.Price.Hourly }

// Idle is what is paid for and not requested.
type Idle struct {
	GPUs float64
	// Hourly is the idle GPUs' share of their nodes' price, and the whole price of nodes without GPUs that run no work.
	Hourly float64
}

// Plus returns the sum.
func (i Idle) Plus(more Idle) Idle {
	return Idle{GPUs: i.GPUs + more.GPUs, Hourly: i.Hourly + more.Hourly}
}

// IdleNode is a registered node with something idle.
type IdleNode struct {
	Name  string
	Cause Cause
	// Holder names the gang, request or buffer, if that is the cause.
	Holder string
	Idle
}

// NewBill gives each idle GPU one cause.
func NewBill(in Input) Bill {
	var bill Bill
	groups := make(map[*observed.Group]*Group, len(in.Cluster.Groups))
	for _, seen := range in.Cluster.Groups {
		group := &Group{ID: seen.ID(), Idle: map[Cause]Idle{}}
		if template := in.Templates[group.ID]; template != nil {
			group.Price = template.Price
			for range in.booting(seen) {
				group.Idle[Starting] = group.Idle[Starting].Plus(group.add(Usage{GPUs: template.GPUs, empty: true}))
			}
		}
		groups[seen] = group
		bill.Groups = append(bill.Groups, group)
	}
	holds := in.holds()
	for i, node := range in.Cluster.Nodes {
		if node.Group == nil || !in.Usage[i].running {
			continue
		}
		group := groups[node.Group]
		idle := group.add(in.Usage[i])
		if idle == (Idle{}) {
			continue
		}
		held := holds[node.Name]
		entry := IdleNode{Name: node.Name, Cause: in.causeOf(node, held), Idle: idle}
		if entry.Cause == held.cause {
			entry.Holder = held.holder
		}
		group.Idle[entry.Cause] = group.Idle[entry.Cause].Plus(idle)
		bill.IdleNodes = append(bill.IdleNodes, entry)
	}
	return bill
}

// add counts a machine, and returns what of it is idle.
func (g *Group) add(usage Usage) Idle {
	// Sevenths of a GPU do not add up to exactly one.
	const rounding = 1e-6
	var idle Idle
	if spare := float64(usage.GPUs) - usage.Requested; spare > rounding {
		idle = Idle{GPUs: spare, Hourly: g.Price.Hourly * spare / float64(usage.GPUs)}
	} else if usage.empty {
		idle.Hourly = g.Price.Hourly
	}
	g.Machines++
	g.GPUs += usage.GPUs
	g.Requested += float64(usage.GPUs) - idle.GPUs
	return idle
}

// booting counts the machines that exist and have no Node.
func (in Input) booting(group *observed.Group) (count int) {
	if state := in.State.Groups[group.ID()]; state.Unregistered+state.LongUnregistered == 0 {
		return 0
	}
	registered := sets.New[string]()
	for _, node := range group.Nodes {
		registered.Insert(node.Spec.ProviderID)
	}
	for _, machine := range group.Machines {
		exists := !machine.Placeholder && machine.Failure == nil && machine.State != cloudprovider.InstanceDeleting
		if exists && !registered.Has(machine.ID) {
			count++
		}
	}
	return count
}
