package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// story is all that one run of the simulation depends on.
type story struct {
	// Options names the switches to flip and the settings to apply.
	Options []string
	ByTaint bool
	// Ranked makes each pool preferred to the one before.
	Ranked           bool
	Pools            []poolSpec
	Apps             []appSpec
	MaxNodesTotal    int
	StopSeconds      int
	DaemonSet        bool
	PauseAfterActing time.Duration
	Batch            batchSpec
	Steps            []step
}

// hardware is what a pool has and an app needs. Pools with the same can stand in for each other.
type hardware string

const (
	cpuOnly    hardware = "cpu"
	viaDRA     hardware = "dra"
	viaPlugins hardware = "plugin"
)

type poolSpec struct {
	Hardware         hardware
	Min, Nodes, Max  int
	DriverLagMinutes int
	// Price is 0 if it is not known.
	Price int
}

type protection string

const (
	unprotected  protection = "none"
	oneAtATime   protection = "a budget of one"
	spentBudget  protection = "a budget of none"
	notEvictable protection = "safe-to-evict=false"
)

type appSpec struct {
	Hardware hardware
	Replicas int
	// Quarters is how much of a node one pod takes.
	Quarters   int
	Protection protection
	// Minimum, if above 0, makes the app a gang.
	Minimum int
}

// step injects a fault, sets a trap, scales an app, and runs some loops. Which picks the fault's object, and
// Amount its size.
type step struct {
	Trap                 trap
	Fault                string
	Which, Amount        int
	App, Replicas, Loops int
}

func drawStory(t *rapid.T) story {
	upTo := func(t *rapid.T, most int) int { return rapid.IntRange(0, most).Draw(t, "") }
	s := story{
		Options: drawOptions(t), ByTaint: upTo(t, 1) == 1, StopSeconds: 30 * upTo(t, 1), DaemonSet: upTo(t, 1) == 1,
		PauseAfterActing: rapid.SampledFrom([]time.Duration{stepTime, shortestPause, 6 * time.Second}).Draw(t, ""),
		MaxNodesTotal:    rapid.SampledFrom([]int{0, 0, 5, 8}).Draw(t, ""),
	}
	s.Pools = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) poolSpec {
		// The pool's devices are learned from a first node.
		p := poolSpec{
			Hardware: rapid.SampledFrom([]hardware{viaDRA, cpuOnly, viaPlugins}).Draw(t, ""),
			Min:      upTo(t, 1),
			Nodes:    1 + upTo(t, 2),
		}
		p.Max = p.Nodes + 5 - upTo(t, 5)
		p.DriverLagMinutes = upTo(t, 2)
		return p
	}), 1, 3).Draw(t, "")
	s.Apps = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) appSpec {
		quarters := 1 << upTo(t, 2)
		return appSpec{
			Hardware: rapid.SampledFrom(s.Pools).Draw(t, "").Hardware, Replicas: upTo(t, 8/quarters), Quarters: quarters,
			Protection: rapid.SampledFrom([]protection{unprotected, oneAtATime, notEvictable, spentBudget}).Draw(t, ""),
			Minimum:    rapid.SampledFrom([]int{0, 0, 2, 4}).Draw(t, ""),
		}
	}), 1, 3).Draw(t, "")
	if slices.ContainsFunc(s.Pools, func(p poolSpec) bool { return p.Hardware == viaDRA }) {
		s.Options = slices.DeleteFunc(s.Options, func(name string) bool { return name == "DynamicResourceAllocation" })
	}
	s.Batch = drawBatch(t)
	// Rapid favours the start of a list, so each story puts other faults there.
	names := rapid.Permutation(slices.Sorted(maps.Keys(faults))).Draw(t, "")
	first := upTo(t, 1<<20) % len(names)
	s.Steps = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		app := upTo(t, len(s.Apps)-1)
		return step{
			Fault: names[(first+upTo(t, len(names)-1))%len(names)], Which: upTo(t, 7), Amount: upTo(t, 3),
			App: app, Replicas: upTo(t, 16/s.Apps[app].Quarters), Loops: 1 + upTo(t, 9), Trap: drawTrap(t),
		}
	}), 2, 20).Draw(t, "")
	drawReplacement(t, &s)
	return s
}

// drawTrap returns one that befalls a write, or none.
func drawTrap(t *rapid.T) trap {
	return trap{
		times:   rapid.IntRange(0, 1).Draw(t, ""),
		verb:    rapid.SampledFrom([]verb{ordering, deleting, updatingNode, evicting, withdrawing, storing}).Draw(t, ""),
		outcome: rapid.SampledFrom([]outcome{crashAfter, lostReply, crashBefore, refusal, lostRequest, lateEffect}).Draw(t, ""),
		skip:    rapid.IntRange(0, 2).Draw(t, ""),
	}
}

func nth[T any](all []T, which int) T { return all[which%len(all)] }

// faults are what can befall a run.
var faults = map[string]func(s *simulation, which, amount int){
	"nothing": func(*simulation, int, int) {},

	"conflicts": func(s *simulation, _, amount int) {
		s.traps = append(s.traps, trap{verb: updatingNode, outcome: conflict, times: 1 << (amount + 1)})
	},
	"throttling": func(s *simulation, which, amount int) {
		s.traps = append(s.traps, trap{
			verb:    nth([]verb{updatingNode, evicting, reading, storing}, which),
			outcome: refusal,
			skip:    which / 4,
			times:   2 << amount,
		})
	},
	"failover": func(s *simulation, _, amount int) {
		s.crash()
		s.vacantUntil = time.Now().Add(time.Duration(amount) * stepTime)
	},
	"SIGTERM": func(s *simulation, _, _ int) { s.stop() },

	"lagging watch": func(s *simulation, which, amount int) {
		s.stall(nth([]string{"pods", "nodes", "resourceslices", "resourceclaims", "poddisruptionbudgets"}, which),
			time.Duration(amount+1)*30*time.Second)
	},
	"revoked permission": func(s *simulation, which, amount int) {
		resource, length := nth([]string{"pods", "nodes", "poddisruptionbudgets"}, which), time.Duration(amount+1)*time.Minute
		if s.stall(resource, length) {
			s.denied = append(s.denied, resource)
			s.deniedAt = time.Now()
			s.after(length, func() {
				s.denied = s.denied[:len(s.denied)-1]
				s.deniedAt = time.Time{}
			})
		}
	},
	"cloud outage": func(s *simulation, _, amount int) {
		s.refreshErr = errInjected
		s.after(time.Duration(amount+1)*stepTime, func() { s.refreshErr = nil })
	},
	"unreadable pool": func(s *simulation, which, amount int) {
		p := nth(s.stocks, which)
		if p.readErr == nil {
			p.lastReadTarget = p.target
		}
		p.readErr = errInjected
		s.after(time.Duration(amount+1)*time.Minute, func() { p.readErr = nil })
	},

	"sold out": func(s *simulation, which, amount int) {
		p := nth(s.stocks, which)
		switch p.soldOut = true; {
		case which >= 5:
			p.failure = &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "soldOut"}
		case which >= 3 && !p.byTaint:
			p.soldOut = false
			p.neverJoins = true
		}
		s.after(time.Duration(amount+1)*3*time.Minute, func() {
			p.soldOut = false
			p.neverJoins = false
			p.failure = nil
		})
	},
	"spot eviction": onANode(func(s *simulation, p *stock, node *corev1.Node, _ int) { s.destroy(p, node.Name) }),
	"partial driver": func(s *simulation, which, amount int) {
		p := nth(s.stocks, which)
		p.nextIsPartial = true
		p.nextStaysPartial = amount%2 == 1 && !p.hadPartial
	},
	"driver restart": onANode(func(s *simulation, p *stock, node *corev1.Node, amount int) {
		if had := s.gpus[node.Name]; had == allGPUs {
			s.setGPUs(p, node.Name, 0)
			// Only an upgrade is waited for longer than a minute.
			const upgradeState = "nvidia.com/gpu-driver-upgrade-state"
			if amount > 0 {
				s.editNode(node.Name, func(n *corev1.Node) { n.Labels[upgradeState] = "pod-restart-required" })
			}
			s.after(time.Duration(amount+1)*30*time.Second, func() {
				s.setGPUs(p, node.Name, had)
				if s.node(node.Name) != nil {
					s.editNode(node.Name, func(n *corev1.Node) { delete(n.Labels, upgradeState) })
				}
			})
		}
	}),
	"a GPU fails": onANode(func(s *simulation, _ *stock, node *corev1.Node, amount int) {
		s.editNode(node.Name, failGPU)
		s.after(time.Duration(1+amount*amount)*90*time.Second, func() {
			if s.node(node.Name) != nil {
				s.editNode(node.Name, healGPU)
			}
		})
	}),
	"a protected pod lands": func(s *simulation, which, amount int) {
		s.landing = &landing{on: nth([]verb{updatingNode, evicting}, which), after: time.Duration(amount) * time.Second}
	},

	"operator cordons": onANode(func(s *simulation, _ *stock, node *corev1.Node, _ int) {
		if !taints.Has(node, taints.Deletion) {
			s.cordoned.Insert(node.Name)
			s.editNode(node.Name, func(node *corev1.Node) { node.Spec.Unschedulable = true })
		}
	}),
	"operator moves bounds": func(s *simulation, which, amount int) {
		p := nth(s.stocks, which)
		p.min = amount / 2
		p.max = amount/2 + 1 + which
		p.target = max(p.target, p.min)
	},
	"operator adds a node": func(s *simulation, which, _ int) {
		if p := nth(s.stocks, which); p.target < p.max {
			p.target++
		}
	},
	"operator deletes a node": onANode(func(s *simulation, p *stock, node *corev1.Node, _ int) {
		if p.target > p.min && len(p.machines) <= p.target && !p.leaving[node.Name] {
			s.destroy(p, node.Name)
			p.target--
		}
	}),

	"bad pod or claim": func(s *simulation, which, _ int) {
		if name := fmt.Sprint("bad-", len(s.world.apps)); which%2 == 0 {
			s.claiming(name, 1, fixture.Want(fixture.NVIDIA, 1, "noSuchAttribute=x"))
		} else {
			s.deploy(name, 1, "cpu=1", fixture.Avoiding(corev1.LabelHostname, "not/a/key=x"))
		}
	},
	"bad node": func(s *simulation, _, _ int) {
		node := &corev1.Node{}
		node.Name = strayNode
		s.put(node)
	},
	"bad group": func(s *simulation, which, _ int) {
		s.broken = &brokenGroup{
			pool:         &pool{name: "bad", max: 9, size: cpuNode, w: s.world},
			panics:       which%2 == 1,
			overTemplate: which%4 >= 2,
		}
	},
}

func onANode(befall func(s *simulation, p *stock, node *corev1.Node, amount int)) func(*simulation, int, int) {
	return func(s *simulation, which, amount int) {
		if nodes := list(s.world, func(node *corev1.Node) bool { return node.Name != strayNode }); len(nodes) > 0 {
			node := nth(nodes, which)
			befall(s, s.stockOf(node), node, amount)
		}
	}
}
