package verdacloud

import (
	"cmp"
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	nodeutil "k8s.io/kubernetes/pkg/util/node"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/api"
)

// hasOurTags goes by the cluster's name only for what was created without a UID.
func (p *provider) hasOurTags(tags api.Tags) bool {
	if uid := tags.Get(uidTag); uid != "" {
		return uid == p.uid
	}
	return p.settings.ClusterName != "" && tags.Get(clusterTag) == p.settings.ClusterName
}

// assignGroups makes a member of each VM that has a group's hostname, and either our tags or a Node here.
func (p *provider) assignGroups(ctx context.Context, vms map[string]*vm) error {
	nodes, err := p.nodes.List(labels.Everything())
	nodeOf := make(map[string]*corev1.Node, len(nodes))
	for _, node := range nodes {
		name, _, _ := strings.Cut(node.Name, ".")
		nodeOf[cmp.Or(keyOf(node), name)] = node
	}
	namesakes := map[string]int{}
	for _, v := range vms {
		if v.phase != gone {
			namesakes[v.hostname]++
		}
	}
	for _, v := range vms {
		switch g, at := p.groupNamed(v.hostname); {
		case g == nil || at != v.address:
		case p.hasOurTags(v.Tags) || namesakes[v.hostname] == 1 && isNodeOf(nodeOf[v.hostname], v):
			v.group = g
		case v.exists():
			cause := errors.New(v.hostname + " has neither this cluster's tag nor a Node")
			p.Warn(ctx, "A VM that is named like a member is left alone", g.Name, cause)
		}
	}
	return err
}

// isNodeOf is false for a Node that an earlier VM of the same hostname has left behind.
func isNodeOf(node *corev1.Node, v *vm) bool {
	return node != nil && (nodeutil.IsNodeReady(node) || !v.Created.After(node.CreationTimestamp.Time))
}
