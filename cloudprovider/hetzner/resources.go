package hetzner

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"k8s.io/apimachinery/pkg/labels"
)

const maxPlacementGroupSize = 10

var errMisconfigured = errors.New("the configuration does not fit the Hetzner project")

// lookUp returns nil for an empty reference. It makes an error of no match, for which the SDK has none.
func lookUp[T any](
	ctx context.Context, kind, idOrName string, get func(context.Context, string) (*T, *hcloud.Response, error),
) (*T, error) {
	if idOrName = strings.TrimSpace(idOrName); idOrName == "" {
		return nil, nil
	}
	found, _, err := get(ctx, idOrName)
	if err != nil {
		return nil, fmt.Errorf("looking up the %s %q: %w", kind, idOrName, err)
	} else if found == nil {
		return nil, fmt.Errorf("%w: there is no %s %q", errMisconfigured, kind, idOrName)
	}
	return found, nil
}

// resolveGroups looks up the resources that the settings name. Once it has succeeded, it does nothing.
func (p *provider) resolveGroups(ctx context.Context) (err error) {
	if len(p.groups) == len(p.settings.groups) {
		return nil
	}
	if p.network, err = lookUp(ctx, "network", p.settings.network, p.client.Network.Get); err != nil {
		return err
	}
	sshKey, err := lookUp(ctx, "SSH key", p.settings.sshKey, p.client.SSHKey.Get)
	if err != nil {
		return err
	}
	var groups []*group
	firewalls, placed := map[string]*hcloud.Firewall{}, map[int64]int{}
	for _, settings := range p.settings.groups {
		g := &group{groupSettings: settings, provider: p}
		if err := g.resolve(ctx, sshKey, firewalls); err != nil {
			return fmt.Errorf("group %s: %w", g.name, err)
		}
		if placement := g.request.PlacementGroup; placement != nil {
			if placed[placement.ID] += g.Max; placed[placement.ID] > maxPlacementGroupSize {
				return fmt.Errorf("%w: the placement group %q holds %d servers, and the maxima of its groups add up to more",
					errMisconfigured, placement.Name, maxPlacementGroupSize)
			}
		}
		groups = append(groups, g)
	}
	p.groups = groups
	return nil
}

// resolve fills in what all the group's requests for a server have in common. It adds to the firewalls that are known by name.
func (g *group) resolve(ctx context.Context, sshKey *hcloud.SSHKey, known map[string]*hcloud.Firewall) (err error) {
	p := g.provider
	g.request = hcloud.ServerCreateOpts{
		ServerType: &hcloud.ServerType{Name: g.serverType}, Location: &hcloud.Location{Name: g.location}, UserData: g.CloudInit,
		PublicNet: &p.settings.publicNet, Labels: labels.Merge(g.ServerLabels, labels.Set{groupLabel: g.name, clusterLabel: p.uid}),
		// Only a call of its own can choose the subnet, and the server must have its address before it boots.
		StartAfterCreate: new(g.SubnetIPRange == ""),
	}
	if sshKey != nil {
		g.request.SSHKeys = []*hcloud.SSHKey{sshKey}
	}
	if g.SubnetIPRange != "" {
		_, g.subnet, _ = net.ParseCIDR(g.SubnetIPRange) // the settings have checked it
		if !slices.ContainsFunc(p.network.Subnets, func(s hcloud.NetworkSubnet) bool { return s.IPRange.String() == g.subnet.String() }) {
			return fmt.Errorf("%w: the network %q has no subnet %s", errMisconfigured, p.network.Name, g.subnet)
		}
	} else if p.network != nil {
		g.request.Networks = []*hcloud.Network{p.network}
	}
	for _, name := range append([]string{p.settings.firewall}, g.Firewalls...) {
		if known[name] == nil {
			if known[name], err = lookUp(ctx, "firewall", name, p.client.Firewall.Get); err != nil {
				return err
			}
		}
		isSame := func(other *hcloud.ServerCreateFirewall) bool { return other.Firewall.ID == known[name].ID }
		if known[name] != nil && !slices.ContainsFunc(g.request.Firewalls, isSame) {
			g.request.Firewalls = append(g.request.Firewalls, &hcloud.ServerCreateFirewall{Firewall: *known[name]})
		}
	}
	g.request.PlacementGroup, err = lookUp(ctx, "placement group", g.PlacementGroup, p.client.PlacementGroup.Get)
	return err
}
