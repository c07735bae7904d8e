// Package processors turns what was observed into what the planners work on: which nodes have started,
// and which pods are pending. It imports the context and the layers below it.
package processors

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// ReadinessProcessor classifies nodes by comparing them with their group's template.
type ReadinessProcessor struct {
	autoscaling *cacontext.AutoscalingContext
	snapshot    *simulator.Snapshot
	dra         *DraCustomResourcesProcessor
	signals     signals
	initialized map[types.UID]*initializedNode
	// young identifies the initialized nodes that their age does not settle. restored is that of an earlier process.
	young    []string
	restored sets.Set[string]

	// anticipated is nil until NoteDemand, and demand until a loop needs it.
	anticipated [][]*simulator.Pod
	demand      *demand
}

// NewReadinessProcessor returns a processor that has seen no node yet.
func NewReadinessProcessor(autoscaling *cacontext.AutoscalingContext, snapshot *simulator.Snapshot) *ReadinessProcessor {
	return &ReadinessProcessor{
		autoscaling: autoscaling, snapshot: snapshot, signals: newSignals(autoscaling.Options.Repair),
		dra: NewDraCustomResourcesProcessor(autoscaling), initialized: map[types.UID]*initializedNode{},
	}
}

// ClassifyBeforeTemplates is ClassifyAll for when some groups have no template yet. Nothing is known to be initialized in those,
// so their nodes count as settled by age alone.
func (p *ReadinessProcessor) ClassifyBeforeTemplates(cluster *observed.Cluster) {
	for _, node := range cluster.Nodes {
		if node.Group == nil {
			continue
		}
		if p.templateOf(node) != nil {
			node.Readiness = p.classify(node, cluster.Now)
		} else {
			node.Settled = p.isOld(node, cluster.Now)
			if !isReady(node.Node) {
				node.State = observed.Unready
			}
			node.Faults = p.faultsOf(node, node.Readiness, p.advertisedBy(node), nil)
		}
	}
}

// ClassifyAll sets the readiness of every node, and forgets nodes that are gone.
func (p *ReadinessProcessor) ClassifyAll(cluster *observed.Cluster) {
	live := make(map[types.UID]*initializedNode, len(cluster.Nodes))
	for _, node := range cluster.Nodes {
		if last := p.initialized[node.UID]; last != nil {
			live[node.UID] = last
		}
	}
	p.initialized = live
	p.demand = nil
	p.Classify(cluster.Nodes, cluster.Now)
	p.noteYoung(cluster)
}

// Classify sets the readiness of these nodes. The simulation must still show them as they are.
func (p *ReadinessProcessor) Classify(nodes []*observed.Node, now time.Time) {
	for _, node := range nodes {
		node.Readiness = p.classify(node, now)
	}
}

func (p *ReadinessProcessor) classify(node *observed.Node, now time.Time) (readiness observed.Readiness) {
	// A node that cannot be classified is treated as starting, so that it is neither removed nor replaced.
	defer p.autoscaling.Guard.Recover(contain.Node(node.Name), func() {
		readiness = observed.Readiness{State: observed.NotStarted, Delivered: true}
	})
	if node.Leaving {
		return observed.Readiness{State: observed.BeingDeleted}
	}
	template := p.templateOf(node)
	has := p.advertisedBy(node)
	shortfall := p.shortfall(node, has, template)
	obstacles, hasStartupTaint := p.obstacles(node.Node, template)
	old := p.isOld(node, now)
	last := p.recall(node, has, template, old)
	var awaited []observed.Lack
	if template != nil && (last == nil || !old && !last.restored && len(obstacles) == 0 && !node.HasWork()) {
		awaited = p.awaited(node, last, template)
	}
	readiness = observed.Readiness{Lacks: slices.Concat(obstacles, shortfall, awaited)}
	if len(readiness.Lacks) == 0 {
		last = p.remember(node, has, template)
	}

	// A node that is about to stop will never finish starting.
	readiness.Settled = last != nil && len(awaited) == 0 || old || slices.ContainsFunc(node.Spec.Taints, taints.IsTermination)
	readiness.Delivered = readiness.Settled || isReady(node.Node)
	switch {
	case hasCondition(node.Node, "Suspended"):
		readiness.State = observed.Suspended
		readiness.Delivered = true
	case !readiness.Settled && !taints.Has(node.Node, taints.Deletion):
		readiness.State = observed.NotStarted
	case !isReady(node.Node) || hasStartupTaint:
		readiness.State = observed.Unready
	case last != nil && len(shortfall) > 0 && !isEmpty(last.vanishedFrom(has)):
		readiness.Recovering = last.isRecovering(node, now, p.startupTime(node))
	}
	if readiness.State == observed.Ready && !readiness.Recovering {
		faults := has.faults()
		readiness.Lacks = append(readiness.Lacks, faults...)
		readiness.Degraded = len(faults) > 0 ||
			slices.ContainsFunc(shortfall, observed.Lack.IsHardware) && sameInstanceType(node.Node, template)
	}
	if len(shortfall) == 0 && last != nil {
		last.lostAt = time.Time{}
	}
	readiness.Faults = p.faultsOf(node, readiness, has, template)
	return readiness
}

func (p *ReadinessProcessor) startupTime(node *observed.Node) time.Duration {
	if node.Group == nil {
		return p.autoscaling.Options.GroupDefaults.StartupTime
	}
	return node.Group.Options.StartupTime
}

func (p *ReadinessProcessor) isOld(node *observed.Node, now time.Time) bool {
	return now.Sub(observed.Since(node.Node)) >= p.startupTime(node)
}

func (p *ReadinessProcessor) templateOf(node *observed.Node) *cacontext.TemplateNodeInfo {
	if node.Group == nil {
		return nil
	}
	template, _ := p.autoscaling.TemplateNodeInfoRegistry.GetNodeInfo(node.Group.ID())
	return template
}

// obstacles lists what keeps pods off the node, whatever it advertises.
func (p *ReadinessProcessor) obstacles(
	node *corev1.Node, template *cacontext.TemplateNodeInfo,
) (lacks []observed.Lack, hasStartupTaint bool) {
	if !isReady(node) {
		lacks = append(lacks, observed.Lack{Kind: observed.LackReady, Detail: "the Ready condition"})
	}
	if node.Spec.Unschedulable {
		lacks = append(lacks, observed.Lack{Kind: observed.LackCordon, Detail: "the end of its cordon"})
	}
	for _, taint := range node.Spec.Taints {
		class := taints.Classify(taint.Key, p.autoscaling.Options.Taints)
		hasStartupTaint = hasStartupTaint || class == taints.Startup
		foreign := template != nil && (class == taints.Ordinary || class == taints.Condition) &&
			taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!taints.Contains(template.Node.Spec.Taints, taint) && !slices.Contains(template.Expected.HarmlessTaints, taint.Key)
		if class == taints.Startup || foreign {
			lacks = append(lacks, observed.Lack{Kind: observed.LackTaint, Detail: "the end of taint " + taint.Key})
		}
	}
	return lacks, hasStartupTaint
}

// isReady needs the Ready condition, and no sign of disk pressure or an unavailable network in conditions or taints.
func isReady(node *corev1.Node) bool {
	return hasCondition(node, corev1.NodeReady) &&
		!hasCondition(node, corev1.NodeDiskPressure) && !hasCondition(node, corev1.NodeNetworkUnavailable) &&
		!taints.Has(node, corev1.TaintNodeNotReady) && !taints.Has(node, corev1.TaintNodeDiskPressure) &&
		!taints.Has(node, corev1.TaintNodeNetworkUnavailable)
}

func hasCondition(node *corev1.Node, kind corev1.NodeConditionType) bool {
	for i := range node.Status.Conditions {
		if c := &node.Status.Conditions[i]; c.Type == kind {
			return c.Status == corev1.ConditionTrue
		}
	}
	return false
}

// sameInstanceType is false for a node from before its group changed type, which is different rather than degraded.
func sameInstanceType(node *corev1.Node, template *cacontext.TemplateNodeInfo) bool {
	return template == nil || observed.SameInstanceType(node, template.Node.Labels[corev1.LabelInstanceTypeStable])
}
