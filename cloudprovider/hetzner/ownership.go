package hetzner

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	nodeutil "k8s.io/kubernetes/pkg/util/node"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	groupLabel = "hcloud/node-group"
	// clusterLabel has the UID of kube-system, since two clusters may share a project and a group's name.
	clusterLabel = "autoscaler-cluster-uid"

	providerIDPrefix = "hcloud://"
)

func providerID(server int64) string { return providerIDPrefix + strconv.FormatInt(server, 10) }

func serverIDOf(node *corev1.Node) (int64, bool) {
	number, ok := strings.CutPrefix(node.Spec.ProviderID, providerIDPrefix)
	id, err := strconv.ParseInt(number, 10, 64)
	return id, ok && err == nil
}

// keyOf is empty for a Node that goes by its name, as one with k3s://<name> does. A dedicated server's never does.
func keyOf(node *corev1.Node) string {
	if id := node.Spec.ProviderID; strings.HasPrefix(id, providerIDPrefix) || strings.HasPrefix(id, "hrobot://") {
		return id
	}
	return ""
}

var generatedName = regexp.MustCompile(`-[0-9a-f]{16}$`)

// machineOf takes a random name as the key, since an order has no id until it is answered. Any other name may be used again.
func machineOf(server *hcloud.Server) kit.Machine {
	id := providerID(server.ID)
	m := kit.Machine{
		Key: id, ProviderID: id, NodeName: server.Name, Handle: strconv.FormatInt(server.ID, 10),
		Unproven: server.Labels[clusterLabel] == "",
	}
	if generatedName.MatchString(server.Name) {
		m.Key = server.Name
	}
	return m
}

func (p *provider) groupNamed(name string) *group {
	if i := slices.IndexFunc(p.groups, func(g *group) bool { return g.name == name }); i >= 0 {
		return p.groups[i]
	}
	return nil
}

// chooseMembers takes the servers that have a group's label, and either this cluster's label, or none and a Node here.
func (p *provider) chooseMembers(ctx context.Context, servers []*hcloud.Server, nodes []*corev1.Node) map[int64]member {
	byID, byName := map[string]*corev1.Node{}, map[string]*corev1.Node{}
	for _, node := range nodes {
		if key := keyOf(node); key != "" {
			byID[key] = node
			continue
		}
		host, _, _ := strings.Cut(node.Name, ".")
		byName[host] = node
		byName[node.Name] = node
	}
	members := map[int64]member{}
	for _, server := range servers {
		g, owner := p.groupNamed(server.Labels[groupLabel]), server.Labels[clusterLabel]
		identified, namesake := byID[providerID(server.ID)] != nil, byName[strings.ToLower(server.Name)]
		// A Node that is older than the server may be another machine's.
		proven := identified || namesake != nil && !namesake.CreationTimestamp.Time.Before(server.Created)
		switch {
		case g == nil:
		case owner == p.uid || owner == "" && proven:
			members[server.ID] = member{Server: server, group: g, hasNode: identified || namesake != nil}
			if p.network != nil && server.Status == hcloud.ServerStatusRunning && server.PrivateNetFor(p.network) == nil {
				p.Warn(ctx, "A member of the group is outside HCLOUD_NETWORK", g.name, errors.New(server.Name))
			}
		case owner == "" || proven:
			cause := fmt.Errorf("%s lacks the label %s=%s", server.Name, clusterLabel, p.uid)
			p.Warn(ctx, "A server with the group's label is left alone, since it may be another cluster's", g.name, cause)
		}
	}
	return members
}

// readOwn asks for a server afresh, since a list may be a minute old. It fails if the server has left the group or the cluster.
func (g *group) readOwn(ctx context.Context, id int64) (*hcloud.Server, error) {
	server, _, err := g.provider.client.Server.GetByID(ctx, id)
	if err != nil {
		return nil, err
	} else if server == nil {
		return nil, kit.ErrGone
	}
	if owner := server.Labels[clusterLabel]; server.Labels[groupLabel] != g.name || owner != "" && owner != g.provider.uid {
		return nil, fmt.Errorf("the labels of the server %s no longer make it a member", server.Name)
	}
	return server, nil
}

// adopt labels a server that only its Node shows to be ours, so that it is not left running if the Node is deleted.
func (g *group) adopt(ctx context.Context, id int64) error {
	server, err := g.readOwn(ctx, id)
	if err != nil || server.Labels[clusterLabel] != "" {
		return err
	}
	// An update replaces all labels.
	all := labels.Merge(server.Labels, labels.Set{clusterLabel: g.provider.uid})
	if _, _, err := g.provider.client.Server.Update(ctx, server, hcloud.ServerUpdateOpts{Labels: all}); err != nil {
		return fmt.Errorf("labelling the server %s: %w", server.Name, err)
	}
	return nil
}

// isOrphan is true of a Node whose server is gone. One that is Ready may have its server in another project.
func (p *provider) isOrphan(node *corev1.Node) bool {
	id, ok := serverIDOf(node)
	return ok && p.latest.Load().gone[id] && !nodeutil.IsNodeReady(node)
}

func (p *provider) groupOfOrphan(node *corev1.Node) string {
	if p.isOrphan(node) {
		return node.Labels[groupLabel]
	}
	return ""
}

// HasInstance also knows of servers that someone else has deleted.
func (p *provider) HasInstance(ctx context.Context, node *corev1.Node) (bool, error) {
	if p.isOrphan(node) {
		return false, nil
	}
	return p.Provider.HasInstance(ctx, node)
}
