package processors

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
)

// initializedNode remembers a node as it was when last initialized.
type initializedNode struct {
	advertised
	// expectation is the version that the node was initialized by.
	expectation string
	// restored means that it was initialized before this process started.
	restored bool
	// unlabelled are the keys of labels that it had, and that someone has removed.
	unlabelled sets.Set[string]
	// lostAt is when a driver went away, or zero. upgradeSeenAt is when the driver was last marked as being upgraded.
	lostAt, upgradeSeenAt time.Time
}

// shortID lets thousands of nodes fit a checkpoint.
func shortID(node *observed.Node) string { return digest.Bytes([]byte(node.UID))[:8] }

// Initialized identifies the nodes that are past their start although they are young, for the next process.
func (p *ReadinessProcessor) Initialized() []string { return p.young }

// RestoreInitialized takes what Initialized returned in an earlier process.
func (p *ReadinessProcessor) RestoreInitialized(ids []string) {
	p.young = ids
	p.restored = sets.New(ids...)
}

func (p *ReadinessProcessor) noteYoung(cluster *observed.Cluster) {
	p.young = nil
	for _, node := range cluster.Nodes {
		if p.initialized[node.UID] != nil && node.Group != nil && !p.isOld(node, cluster.Now) {
			p.young = append(p.young, shortID(node))
		}
	}
}

// recall returns the node as it was when last initialized, or nil if it never was by today's expectation.
func (p *ReadinessProcessor) recall(node *observed.Node, has advertised, template *cacontext.TemplateNodeInfo, old bool) *initializedNode {
	version := versionOf(template)
	last := p.initialized[node.UID]
	switch {
	case last == nil && (len(p.restored) > 0 && p.restored.Has(shortID(node)) || old && isUpgradingDriver(node)):
		p.restored.Delete(shortID(node))
		last = &initializedNode{advertised: p.withAbsentDrivers(node, has, template), restored: true}
		p.initialized[node.UID] = last
	case last == nil:
		return nil
	case last.expectation != version && (len(p.shortfall(node, last.advertised, template)) > 0 || p.hasYetToShed(node, last, template)):
		// It passed only because less was known: a sibling has since shown what is still to come.
		delete(p.initialized, node.UID)
		return nil
	}
	last.expectation = version
	return last
}

// withAbsentDrivers stands in for what an earlier process knew of a node whose driver is away as this one starts.
func (p *ReadinessProcessor) withAbsentDrivers(node *observed.Node, has advertised, template *cacontext.TemplateNodeInfo) advertised {
	if template == nil {
		return has
	}
	has.resources = has.resources.DeepCopy()
	for name, amount := range template.Expected.Resources {
		if own := has.resources[name]; own.IsZero() && has.resources != nil {
			has.resources[name] = amount
		}
	}
	for _, driver := range p.dra.MissingDevices(node.Group, has.devices, has.held).Fresh(node.Name, template.UniqueValues) {
		if has.devices.Driver(driver.Name).Count == 0 {
			has.devices = has.devices.With(driver)
		}
	}
	return has
}

func (p *ReadinessProcessor) hasYetToShed(node *observed.Node, last *initializedNode, template *cacontext.TemplateNodeInfo) bool {
	return template != nil && slices.ContainsFunc(last.taints, func(t corev1.Taint) bool {
		return slices.Contains(template.Expected.ShedTaints, t.Key) && taints.Has(node.Node, t.Key)
	})
}

// remember notes a node that lacks nothing.
func (p *ReadinessProcessor) remember(node *observed.Node, has advertised, template *cacontext.TemplateNodeInfo) *initializedNode {
	last := p.initialized[node.UID]
	if last == nil {
		last = &initializedNode{expectation: versionOf(template)}
		p.initialized[node.UID] = last
	}
	// A node whose devices are all in use is initialized without its slices, but their names will be needed.
	for _, driver := range last.devices {
		if has.devices.Driver(driver.Name).Count == 0 {
			has.devices = has.devices.With(driver)
		}
	}
	last.advertised = has
	return last
}

func versionOf(template *cacontext.TemplateNodeInfo) string {
	if template == nil {
		return ""
	}
	return template.Expected.Version
}

// awaited lists the labels and late resources that the node lacks and something needs. A node that has been initialized
// without them waits only for what its siblings have gained, and what it has never had.
func (p *ReadinessProcessor) awaited(node *observed.Node, last *initializedNode, template *cacontext.TemplateNodeInfo) []observed.Lack {
	var lacks []observed.Lack
	for _, name := range template.Expected.LateResources {
		if amount := node.Status.Allocatable[name]; amount.IsZero() && p.needsResource(name) {
			lacks = append(lacks, observed.Lack{Kind: observed.LackResource, Detail: string(name)})
		}
	}
	for _, key := range template.Expected.LabelKeys {
		if _, has := node.Labels[key]; has {
			continue
		}
		if last != nil {
			if _, had := last.labels[key]; had {
				last.unlabelled = last.unlabelled.Clone().Insert(key)
			}
			if last.unlabelled.Has(key) || slices.Contains(template.Expected.OverriddenLabelKeys, key) {
				continue
			}
		}
		if p.needsLabel(key) {
			lacks = append(lacks, observed.Lack{Kind: observed.LackLabel, Detail: "label " + key})
		}
	}
	return lacks
}
