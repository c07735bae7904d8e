package clusterapi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	minSizeKey          = "cluster-api-autoscaler-node-group-min-size"
	maxSizeKey          = "cluster-api-autoscaler-node-group-max-size"
	revisionAnnotation  = "machinedeployment.clusters.x-k8s.io/revision"
	managedByAnnotation = "cluster.x-k8s.io/replicas-managed-by"
	honorsAnnotation    = "cluster-autoscaler.kubernetes.io/honors-delete-machine"
)

// state is the same for cached and for live objects. An error is the reason why the object is no group.
func (g *group) state(o *object, owned dependents) (kit.State, error) {
	k := g.provider.keys
	least, minErr := size(o, k.of(minSizeKey))
	most, maxErr := size(o, k.of(maxSizeKey))
	switch err := cmp.Or(minErr, maxErr, o.malformed); {
	case err != nil:
		return kit.State{}, err
	case least > most:
		return kit.State{}, fmt.Errorf("annotation %s is missing or below the minimum of %d", k.of(maxSizeKey), least)
	case most == 0:
		return kit.State{}, errors.New("its maximum size is 0")
	case o.deleting():
		return kit.State{}, errors.New("it is being deleted")
	case o.Spec.Replicas == nil:
		return kit.State{}, errors.New("it has no spec.replicas")
	case g.template == nil: // it could never come back from zero
		least = max(least, 1)
	}
	s := kit.State{Min: least, Max: most, Target: *o.Spec.Replicas, Version: o.ResourceVersion, Machines: g.members(o, owned.machines)}
	if o.paused() {
		s.CannotGrow = errors.New("it is paused")
	}
	s.CannotShrink = cmp.Or(s.CannotGrow, g.unproven, rollout(owned.sets), cloudPicksVictim(o, s.Machines), g.optionsOf(o).Err)
	return s, nil
}

func size(o *object, key string) (int, error) {
	text := cmp.Or(strings.TrimSpace(o.Annotations[key]), "0")
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("annotation %s: %q is not a whole number from 0 up", key, text)
	}
	return int(n), nil
}

// members returns a group's Machines, with their names as handles, and the instances of a pool that have none.
func (g *group) members(o *object, machines []*object) (members []kit.Machine) {
	listed := listedIDs(o, machines)
	var marked []int
	for _, machine := range machines {
		m := g.provider.describe(machine)
		if o.Kind == kindPool && m.Failure == nil && machine.Status.NodeRef == nil && listed[m.Key] == "" {
			continue // it would count twice once its ID is listed
		}
		if !machine.deleting() && markedByUs(machine) {
			marked = append(marked, len(members))
		}
		m.ProviderID = cmp.Or(listed[m.Key], m.ProviderID)
		members = append(members, m)
		delete(listed, m.Key)
	}
	for id := range listed {
		members = append(members, kit.Machine{Key: id})
	}
	// The replicas have been lowered for our marked Machines, as far as there is a surplus.
	surplus := len(kit.Staying(members)) - o.replicas()
	for _, i := range marked[:min(max(surplus, 0), len(marked))] {
		members[i].State = cloudprovider.InstanceDeleting
	}
	return members
}

func isDeleting(m kit.Machine) bool { return m.State == cloudprovider.InstanceDeleting }

// describe gives a Machine without a Node the ID that upstream does.
func (p *provider) describe(machine *object) kit.Machine {
	m := kit.Machine{Key: machine.key(), Handle: machine.Name, ProviderID: machine.Spec.ProviderID, NodeName: p.namesake(machine)}
	joined := machine.Status.NodeRef != nil
	switch {
	case machine.failed():
		m.ProviderID = "failed-machine-" + m.Key
	case machine.deleting():
		m.ProviderID = "deleting-machine-" + m.Key
	case !joined || m.ProviderID == "":
		m.ProviderID = "pending-machine-" + m.Key
	}
	switch {
	case machine.deleting():
		m.State = cloudprovider.InstanceDeleting
	case !joined && machine.failed():
		class := cloudprovider.OtherFailure
		if machine.Status.FailureReason == "InsufficientResources" {
			class = cloudprovider.OutOfResources
		}
		m.Failure = &cloudprovider.Failure{Class: class, Code: "ProvisioningFailed", Message: machine.Status.FailureMessage}
	case !joined && p.index.Load().nodes[m.Key] == nil:
		m.State = cloudprovider.InstanceCreating
	}
	return m
}

// namesake returns the first of a Machine's names that a Node has, or else its own.
func (p *provider) namesake(machine *object) string {
	names := []string{machine.nodeName(), machine.Name}
	for _, address := range machine.Status.Addresses {
		names = append(names, address.Address)
	}
	for _, name := range names {
		if _, err := p.nodes.Get(name); err == nil {
			return name
		}
	}
	return machine.Name
}

// rollout returns an error while a deployment's sets are rolling, when fewer replicas may shrink the wrong set.
func rollout(machineSets []*object) error {
	revisions := make([]int64, len(machineSets))
	for i, set := range machineSets {
		text := cmp.Or(set.Annotations[revisionAnnotation], "0")
		var err error
		if revisions[i], err = strconv.ParseInt(text, 10, 64); err != nil {
			return fmt.Errorf("a rollout cannot be ruled out: MachineSet %s has the revision %q", set.Name, text)
		}
	}
	for i, set := range machineSets {
		if revisions[i] != slices.Max(revisions) && (set.replicas() > 0 || set.Status.Replicas > 0) {
			return fmt.Errorf("a rollout is replacing MachineSet %s", set.Name)
		}
	}
	return nil
}

// cloudPicksVictim returns an error for a MachinePool that may lose any of its members when its replicas drop.
// Cluster API leaves the choice to the infrastructure provider, and that of AWS only lowers its group's capacity.
func cloudPicksVictim(o *object, members []kit.Machine) error {
	kind := o.Spec.Template.Spec.InfrastructureRef.Kind
	known := slices.Contains([]string{"AzureMachinePool", "DockerMachinePool", "DevMachinePool"}, kind)
	switch {
	case o.Kind != kindPool || len(members) == 0:
	case metav1.HasAnnotation(o.ObjectMeta, managedByAnnotation) && o.Annotations[managedByAnnotation] != "false":
		return fmt.Errorf("the annotation %s keeps Cluster API from removing a marked Machine", managedByAnnotation)
	case !known && o.Annotations[honorsAnnotation] != "true":
		return fmt.Errorf("%s is not known to honor delete-machine, so a busy node might end; if it does, set %s=true",
			kind, honorsAnnotation)
	case slices.ContainsFunc(members, func(m kit.Machine) bool { return m.Handle == "" }):
		return errors.New("the pool has an instance without a Machine, so Cluster API cannot be told which one to remove")
	}
	return nil
}
