package clusterapi

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const rediscoveryPause = time.Minute

// infrastructureKind has APIGroup from v1beta2 on, and APIVersion before.
type infrastructureKind struct {
	APIGroup   string `json:"apiGroup"`
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

// infrastructure watches the kinds of object that the groups' machines are made from.
type infrastructure struct {
	kinds   map[infrastructureKind]discovered
	watches map[watchKey]*watched
}

type discovered struct {
	resource schema.GroupVersionResource
	err      error
	at       time.Time
}

type watchKey struct {
	resource  schema.GroupVersionResource
	namespace string
}

// watchInfrastructure starts the watches that these groups lack. It waits only for new ones, and not for long.
func (p *provider) watchInfrastructure(ctx context.Context, groups []*object) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	in := &p.infrastructure
	if in.kinds == nil {
		in.kinds, in.watches = map[infrastructureKind]discovered{}, map[watchKey]*watched{}
	}
	var started []*watched
	for _, o := range groups {
		kind := o.Spec.Template.Spec.InfrastructureRef.infrastructureKind
		if kind.Kind == "" {
			continue
		}
		found, ok := in.kinds[kind]
		// A kind that a slow one has left no time for gets its turn in the next refresh.
		if ctx.Err() == nil && (!ok || found.err != nil && time.Since(found.at) >= rediscoveryPause) {
			found.resource, found.err = p.api.resourceOf(ctx, kind)
			found.at, ok = time.Now(), true
			in.kinds[kind] = found
		}
		if key := (watchKey{found.resource, o.Namespace}); ok && found.err == nil && in.watches[key] == nil {
			in.watches[key] = p.api.watch(p.life, kind.Kind, key.resource, key.namespace)
			started = append(started, in.watches[key])
		}
	}
	for _, w := range started {
		_ = w.await(ctx) // objectFor reports it for each group
	}
}

func (c *client) resourceOf(ctx context.Context, kind infrastructureKind) (resource schema.GroupVersionResource, err error) {
	wanted := schema.GroupVersion{Group: kind.APIGroup}
	if kind.APIGroup == "" {
		if wanted, err = schema.ParseGroupVersion(kind.APIVersion); err != nil {
			return resource, err
		}
	}
	versions, err := c.versions(ctx, wanted)
	if err != nil {
		return resource, err
	}
	for _, version := range versions {
		resources, err := c.resources(ctx, version)
		if resource, served := resources[kind.Kind]; served || err != nil {
			return resource, err
		}
	}
	return resource, fmt.Errorf("kind %s of %s: %w", kind.Kind, wanted.Group, errNotServed)
}

// objectFor returns a group's infrastructure object as last seen, or an empty one and the reason.
func (in *infrastructure) objectFor(group *object) (*object, error) {
	ref := group.Spec.Template.Spec.InfrastructureRef
	found := in.kinds[ref.infrastructureKind]
	w := in.watches[watchKey{found.resource, group.Namespace}]
	if w == nil {
		return &object{}, found.err
	}
	if o := w.get(types.NamespacedName{Namespace: group.Namespace, Name: ref.Name}); o != nil {
		return o, nil
	}
	if err := w.problem(); err != nil {
		return &object{}, err
	}
	return &object{}, fmt.Errorf("%s %s does not exist", ref.Kind, ref.Name)
}
