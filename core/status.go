package core

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/core/dump"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/checkpoint"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/explain"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/internal/configmap"
)

// newBoard also returns the store of its decisions. A dry run's are its own, and are not stored.
func (a *Autoscaler) newBoard(factory informers.SharedInformerFactory) (*explain.Board, *checkpoint.Store) {
	sources := explain.Sources{
		Options: a.Options, Pods: factory.Core().V1().Pods().Lister(), Filter: a.pods, Layers: a.learner.Layers,
		OverrideProblems: a.learner.OverrideProblems, Selects: a.snapshot.Selects,
	}
	if a.Options.DynamicResourceAllocation {
		sources.Claims = factory.Resource().V1().ResourceClaims().Lister()
		sources.Classes = factory.Resource().V1().DeviceClasses().Lister()
		sources.Slices = factory.Resource().V1().ResourceSlices().Lister()
	}
	board := explain.NewBoard(sources)
	if a.Options.DryRun {
		return board, checkpoint.NewStore(nil, nil)
	}
	return board, checkpoint.NewStore(a.storage.configMaps, a.storage.names, board.Checkpoint())
}

// publish stores the loop's decisions at once, also during a shutdown, since there may be no next loop.
func (a *Autoscaler) publish(ctx context.Context, record *iteration.Record) {
	a.board.Publish(ctx, record)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := a.history.Save(ctx); err != nil {
		klog.FromContext(ctx).Error(err, "The history of decisions was not stored")
	}
}

// publishFailure shows the stored decisions even if no loop succeeds.
func (a *Autoscaler) publishFailure(ctx context.Context, err error) {
	_ = a.history.Load(ctx) // the first loop that gets so far reports it
	a.board.Fail(err)
}

// RefuseStatusRequest answers with an error, in the status page's form.
func RefuseStatusRequest(w http.ResponseWriter, r *http.Request, code int, message string) {
	explain.Refuse(w, r, code, message)
}

// StatusHandler serves the status page, explanations and snapshots beside the loop. A snapshot records the flags.
func (a *Autoscaler) StatusHandler(flags []string) http.Handler {
	var busy sync.Mutex
	mux := http.NewServeMux()
	mux.Handle("GET /", a.board)
	mux.HandleFunc("GET /api/v1/snapshot", func(w http.ResponseWriter, r *http.Request) {
		if !busy.TryLock() {
			http.Error(w, "Another snapshot is being saved.", http.StatusTooManyRequests)
			return
		}
		defer busy.Unlock()
		configMaps, err := a.configMapsToSave(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		live := dump.Live{
			Provider: a.CloudProvider, Informers: a.informers, ConfigMaps: configMaps, Defaults: a.Options.GroupDefaults, Flags: flags,
			Templates: a.TemplateNodeInfoRegistry.GetNodeInfos(),
		}
		for _, export := range a.exports {
			live.Custom = append(live.Custom, export()...)
		}
		if err := live.Save(r.Context(), w, time.Now()); err != nil {
			klog.FromContext(r.Context()).Error(err, "A snapshot was cut off")
			panic(http.ErrAbortHandler)
		}
	})
	return mux
}

func (a *Autoscaler) configMapsToSave(ctx context.Context) (objects []*corev1.ConfigMap, err error) {
	if !a.board.HasLoop() {
		return nil, errors.New("no loop has succeeded yet, so the groups are not known")
	}
	for _, name := range a.storage.names {
		object, err := a.storage.configMaps.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading learnt templates from ConfigMap %s: %w", name, err)
		}
		// The status and the decisions may quote the cloud.
		object.Data = nil
		delete(object.BinaryData, configmap.DecisionsKey)
		objects = append(objects, object)
	}
	for _, object := range []*corev1.ConfigMap{a.watches.overrides(), a.watches.priorities()} {
		if object != nil {
			objects = append(objects, object)
		}
	}
	return objects, nil
}
