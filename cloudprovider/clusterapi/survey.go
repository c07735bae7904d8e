package clusterapi

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const revisionAnnotation = "machinedeployment.clusters.x-k8s.io/revision"

// survey is a live reading of a group's machines. The watches lag too much to lower replicas by them.
type survey struct {
	// machines are those that are not being deleted.
	machines []*object
	// size also counts the instances of a pool that have no Machine.
	size    int
	rollout error
}

func (g *group) survey(ctx context.Context, s state) (survey, error) {
	var live survey
	api, owners := g.provider.api, owners{g.id: g.id}
	if g.kind == kindDeployment {
		machineSets, err := api.list(ctx, g.sets.resource, g.key.Namespace, "")
		if err != nil {
			return live, err
		}
		owners = ownersOf(machineSets)
		live.rollout = rollout(slices.DeleteFunc(machineSets, func(set *object) bool { return deploymentOf(set) != g.id }))
	}
	selector, err := metav1.LabelSelectorAsSelector(&s.object.Spec.Selector)
	if err != nil {
		return live, fmt.Errorf("spec.selector of %s: %w", g.id, err)
	}
	machines, err := api.list(ctx, g.machines.resource, g.key.Namespace, selector.String())
	if err != nil {
		return live, err
	}
	machines = slices.DeleteFunc(machines, func(m *object) bool { return owners.of(m) != g.id })
	live.machines = slices.DeleteFunc(slices.Clone(machines), (*object).deleting)
	live.size = len(live.machines)
	if g.kind == kindPool {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		pool, err := api.dynamic.Resource(g.own.resource).Namespace(g.key.Namespace).Get(ctx, g.key.Name, metav1.GetOptions{})
		if err != nil {
			return live, fmt.Errorf("get %s: %w", g.id, err)
		}
		live.size += max(len(decode(pool).Spec.ProviderIDList)-len(machines), 0)
	}
	return live, nil
}

// deploymentOf returns the ID of the MachineDeployment whose rollouts the set takes part in, or "".
func deploymentOf(set *object) string {
	if id := set.ownerID(kindDeployment); id != "" {
		return id
	}
	if name := set.Labels["cluster.x-k8s.io/deployment-name"]; name != "" {
		return groupID(kindDeployment, set.Namespace, name)
	}
	return ""
}

// rollout returns an error while a deployment's sets are rolling, when fewer replicas may shrink the wrong set.
func rollout(machineSets []*object) error {
	revisions, newest := make([]int64, len(machineSets)), int64(0)
	for i, set := range machineSets {
		if text, ok := set.Annotations[revisionAnnotation]; ok {
			var err error
			if revisions[i], err = strconv.ParseInt(text, 10, 64); err != nil {
				return fmt.Errorf("a rollout cannot be ruled out: MachineSet %s has the revision %q", set.Name, text)
			}
		}
		newest = max(newest, revisions[i])
	}
	for i, set := range machineSets {
		if revisions[i] != newest && (set.replicas() > 0 || set.Status.Replicas > 0) {
			return fmt.Errorf("a rollout is replacing MachineSet %s", set.Name)
		}
	}
	return nil
}
