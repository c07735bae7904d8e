package scaleup

import "slices"

// contests sorts a round's options into sets that have no pods in common, so that the round can take one of each.
// Many teams with groups of their own would otherwise cost a round each, and every round looks at every group.
// Near a limit all options compete, since the expanders must say who gets what is left.
func (p *packing) contests(options []*option) [][]*option {
	if len(options) < 2 || !p.hasRoomForAll(options) {
		return [][]*option{options}
	}
	// Brackets that one group may take belong together. Each points towards the one that stands for its set.
	parent := map[*bracket]*bracket{}
	root := func(b *bracket) *bracket {
		for parent[b] != nil {
			if grandparent := parent[parent[b]]; grandparent != nil {
				parent[b] = grandparent
			}
			b = parent[b]
		}
		return b
	}
	for _, o := range options {
		own := root(o.work[0].bracket)
		for _, b := range slices.Concat(o.group.intake.brackets, o.group.undecided) {
			if other := root(b); other != own && b.next() != nil {
				parent[other] = own
			}
		}
	}
	var contests [][]*option
	places := map[*bracket]int{}
	for _, o := range options {
		set := root(o.work[0].bracket)
		if _, known := places[set]; !known {
			places[set] = len(contests)
			contests = append(contests, nil)
		}
		contests[places[set]] = append(contests[places[set]], o)
	}
	return contests
}

// hasRoomForAll reports whether the cluster's limits and quotas would have room to spare if every option were taken.
func (p *packing) hasRoomForAll(options []*option) bool {
	if p.ledger == nil {
		return true
	}
	count := func(sign int) {
		for _, o := range options {
			p.ledger.Add(p.nodeSize(o.group), sign*o.offer().Nodes)
		}
	}
	count(1)
	defer count(-1)
	return !slices.ContainsFunc(options, func(o *option) bool {
		room, _ := p.ledger.Room(p.nodeSize(o.group), 1)
		return min(room, p.ledger.NodeRoom()) == 0
	})
}
