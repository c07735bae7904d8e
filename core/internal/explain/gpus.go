package explain

import (
	"fmt"
	"math"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
)

// GPUs counts physical GPUs. Those of a registered node are paid for whether or not a driver shows them.
type GPUs struct {
	// InUse counts a partition or a time slice as its part of a GPU.
	InUse   float64 `json:"inUse"`
	PaidFor int     `json:"paidFor"`
}

func (g *GPUs) add(more GPUs) {
	g.InUse = math.Round(100*(g.InUse+more.InUse)) / 100
	g.PaidFor += more.PaidFor
}

func (g *GPUs) cell() document.Cell {
	if g.PaidFor == 0 {
		return document.Cell{}
	}
	return document.Cell{Text: fmt.Sprintf("%v of %d", g.InUse, g.PaidFor), Meter: &document.Meter{Value: g.InUse, Max: float64(g.PaidFor)}}
}

// countGPUs has an entry for each node with GPUs.
func (v *view) countGPUs() map[*node]GPUs {
	all := map[*node]GPUs{}
	for i := range v.nodes {
		if n := &v.nodes[i]; n.usage.GPUs > 0 {
			all[n] = GPUs{InUse: math.Round(100*n.usage.Requested) / 100, PaidFor: n.usage.GPUs}
		}
	}
	return all
}
