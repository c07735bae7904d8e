package clusterapi

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	// markedAtAnnotation tells our delete-machine annotations from an operator's, also after a restart.
	markedAtAnnotation = "cluster-autoscaler.kubernetes.io/marked-for-deletion-at"
	// markGrace outlasts any write that is still on its way through the API server.
	markGrace = 2 * time.Minute
)

// Mark first lifts our marks from Machines that are to stay, since Cluster API might take one of those instead.
func (g *group) Mark(ctx context.Context, now kit.State, going []kit.Machine) error {
	staying := slices.DeleteFunc(g.idleMarks(now, 0), func(m kit.Machine) bool {
		return slices.ContainsFunc(going, func(other kit.Machine) bool { return other.Key == m.Key })
	})
	if err := g.Unmark(ctx, staying); err != nil {
		return err
	}
	return g.setMarks(ctx, going, true)
}

func (g *group) Unmark(ctx context.Context, machines []kit.Machine) error {
	return g.setMarks(ctx, machines, false)
}

// liftOldMarks unmarks the Machines that Cluster API has no reason to remove. That happens when another Machine's
// deletion used up the decrement, or when a process died between marking and lowering.
func (g *group) liftOldMarks() {
	p, id := g.provider, g.object.id()
	if known := p.Status(id).State; g.object.paused() || len(g.idleMarks(known, markGrace)) == 0 {
		return
	}
	p.Go(func(ctx context.Context) {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		err := p.Exclusive(call, id, func(now kit.State) error { return g.Unmark(call, g.idleMarks(now, markGrace)) })
		p.Warn(ctx, "A Machine that outlived its removal is still marked for deletion", id, err)
	})
}

// idleMarks returns the Machines that are not on their way out, though we marked them at least this long ago.
func (g *group) idleMarks(now kit.State, age time.Duration) (idle []kit.Machine) {
	for _, m := range now.Machines {
		if machine := g.machines.get(g.object.Namespace, m.Handle); machine != nil && markedByUs(machine) && !isDeleting(m) {
			at, _ := time.Parse(time.RFC3339, machine.Annotations[markedAtAnnotation]) // an unreadable time counts as old
			if age == 0 || time.Since(at) >= age {
				idle = append(idle, m)
			}
		}
	}
	return idle
}

func markedByUs(machine *object) bool {
	return metav1.HasAnnotation(machine.ObjectMeta, markedAtAnnotation)
}

func (g *group) setMarks(ctx context.Context, machines []kit.Machine, marked bool) error {
	for _, m := range machines {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return g.setMark(ctx, m.Handle, marked) })
		if err != nil && (marked || !apierrors.IsNotFound(err)) {
			return fmt.Errorf("change the annotation delete-machine of Machine %s: %w", m.Handle, err)
		}
	}
	return nil
}

// setMark leaves an operator's mark alone. It uses get and update, since the stock roles do not grant patch on Machines.
func (g *group) setMark(ctx context.Context, name string, marked bool) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	api := g.provider.api.dynamic.Resource(g.machines.resource).Namespace(g.object.Namespace)
	machine, err := api.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	meta, key := metav1.ObjectMeta{Annotations: machine.GetAnnotations()}, g.provider.keys.of("delete-machine")
	switch {
	case marked && !metav1.HasAnnotation(meta, key):
		now := time.Now().UTC().Format(time.RFC3339)
		metav1.SetMetaDataAnnotation(&meta, key, now)
		metav1.SetMetaDataAnnotation(&meta, markedAtAnnotation, now)
	case !marked && metav1.HasAnnotation(meta, markedAtAnnotation):
		delete(meta.Annotations, key)
		delete(meta.Annotations, markedAtAnnotation)
	default:
		return nil
	}
	machine.SetAnnotations(meta.Annotations)
	_, err = api.Update(ctx, machine, metav1.UpdateOptions{})
	return err
}
