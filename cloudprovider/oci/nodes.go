package oci

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	nodeutil "k8s.io/kubernetes/pkg/util/node"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

const (
	instanceAnnotation    = "oci.oraclecloud.com/instance-id"
	poolAnnotation        = "oci.oraclecloud.com/instancepool-id"
	compartmentAnnotation = "oci.oraclecloud.com/compartment-id"

	// nodeTime is how long one refresh spends on a pool's addresses, or on writing to Nodes. The next one goes on with the rest.
	nodeTime = 5 * time.Second
)

// instanceID returns the OCID that a Node names, or "".
func instanceID(node *corev1.Node) string {
	id := strings.TrimPrefix(node.Spec.ProviderID, "oci://")
	if prefix, suffix := node.Labels["instance-id_prefix"], node.Labels["instance-id_suffix"]; id == "" && prefix != "" && suffix != "" {
		id = prefix + "." + suffix
	}
	if id = strings.ToLower(cmp.Or(id, node.Annotations[instanceAnnotation])); strings.HasPrefix(id, "ocid") {
		return id
	}
	return ""
}

// findNodes pairs members with the Nodes that name no instance, by address. A member that may be some Node's, but cannot be
// paired with it, is marked so that it is not deleted as unregistered.
func (s *instancePools) findNodes(ctx context.Context, d *description) error {
	nodes, err := s.nodes.List(labels.Everything())
	if err != nil {
		return err
	}
	named, hosts := sets.New[string](), sets.New[string]()
	anonymous := map[string][]*corev1.Node{}
	for _, node := range nodes {
		host, _, _ := strings.Cut(node.Name, ".")
		hosts.Insert(node.Name, host)
		id := instanceID(node)
		named.Insert(id)
		for _, address := range node.Status.Addresses {
			if id == "" && (address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP) {
				anonymous[address.Address] = append(anonymous[address.Address], node)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, nodeTime)
	defer cancel()
	for i := range d.machines {
		m, member := &d.machines[i], d.members[d.machines[i].Key]
		m.Unproven = hosts.Has(strings.ToLower(orZero(member.DisplayName)))
		if len(anonymous) == 0 || named.Has(m.Key) || m.State == cloudprovider.InstanceDeleting {
			continue
		}
		addresses, err := s.addresses.Get(ctx, m.Key, func() ([]string, error) { return s.readAddresses(ctx, member) })
		m.Unproven = m.Unproven || err != nil
		d.addressErr = cmp.Or(d.addressErr, err)
		for _, address := range addresses {
			for _, node := range anonymous[address] {
				m.Unproven = true
				// A dead Node from before the instance is what an earlier holder of the address has left.
				if nodeutil.IsNodeReady(node) || node.CreationTimestamp.After(orZero(member.TimeCreated).Time) {
					m.NodeName = node.Name
				}
			}
		}
	}
	return nil
}

func (s *instancePools) readAddresses(ctx context.Context, member core.InstanceSummary) (addresses []string, err error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	attachments, err := allPages(func(page *string) ([]core.VnicAttachment, *string, error) {
		reply, err := read(ctx, s.compute.ListVnicAttachments,
			core.ListVnicAttachmentsRequest{CompartmentId: member.CompartmentId, InstanceId: member.Id, Page: page})
		return reply.Items, reply.OpcNextPage, err
	})
	if err != nil {
		return nil, err
	}
	for _, attachment := range attachments {
		if attachment.LifecycleState != core.VnicAttachmentLifecycleStateAttached {
			continue
		}
		vnic, err := read(ctx, s.network.GetVnic, core.GetVnicRequest{VnicId: attachment.VnicId})
		if err != nil {
			return nil, err
		}
		addresses = slices.Concat(addresses, vnic.Ipv6Addresses, []string{orZero(vnic.PrivateIp), orZero(vnic.PublicIp)})
	}
	if len(addresses) == 0 {
		return nil, errors.New("the instance has no VNIC yet")
	}
	return addresses, nil
}

// adoptNodes does for the Nodes of instance pools what a cloud controller would, since some clusters have none.
func (p *provider) adoptNodes(ctx context.Context) {
	if p.options.DryRun || p.selection.kind != instancePoolKind {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, nodeTime)
	defer cancel()
	for _, id := range slices.Sorted(maps.Keys(p.groups)) {
		for _, m := range p.Status(id).Machines {
			member, listed := orZero(p.groups[id].latest).members[m.Key]
			if !listed || m.Node == nil || m.State == cloudprovider.InstanceDeleting || ctx.Err() != nil || isAdopted(m.Node, id) {
				continue
			}
			if err := p.adopt(ctx, m.Node, id, member); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
				p.Warn(ctx, "Cannot write an instance's details to its Node", id, err)
			}
		}
	}
}

func isAdopted(node *corev1.Node, pool string) bool {
	return node.Spec.ProviderID != "" && node.Annotations[poolAnnotation] == pool
}

// adopt changes no provider ID or label that is already set.
func (p *provider) adopt(ctx context.Context, paired *corev1.Node, pool string, member core.InstanceSummary) error {
	nodes := p.options.Kube.CoreV1().Nodes()
	node, err := nodes.Get(ctx, paired.Name, metav1.GetOptions{})
	if err != nil || node.UID != paired.UID || instanceID(node) != instanceID(paired) || isAdopted(node, pool) {
		return err
	}
	node.Spec.ProviderID = cmp.Or(node.Spec.ProviderID, orZero(member.Id))
	node.Annotations = labels.Merge(node.Annotations,
		labels.Set{instanceAnnotation: orZero(member.Id), poolAnnotation: pool, compartmentAnnotation: orZero(member.CompartmentId)})
	zone, shape := zoneOf(orZero(member.AvailabilityDomain)), orZero(member.Shape)
	node.Labels = labels.Merge(labels.Set{
		corev1.LabelTopologyZone: zone, corev1.LabelFailureDomainBetaZone: zone,
		corev1.LabelInstanceTypeStable: shape, corev1.LabelInstanceType: shape,
	}, node.Labels)
	_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
	return err
}
