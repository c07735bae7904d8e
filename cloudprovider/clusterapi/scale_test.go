package clusterapi

import (
	"errors"
	"net/http"
	"slices"
	"sync"
	"testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func TestNoUpdateIsLost(t *testing.T) {
	for _, write := range []string{patchScale, "update machinedeployments/scale"} {
		run(t, func(w *world) {
			g, _ := w.add(deployments, "a", 1)
			w.annotate(g, fields{maxSize: "99"})
			w.start()
			if write != patchScale {
				w.always(patchScale, refuse(http.StatusForbidden))
			}
			w.next(write, preceded(func() { w.setReplicas(g, 5) }))
			w.Must(w.group(g).IncreaseSize(w.Ctx, 1))
			want(w, "replicas after someone else's write", w.replicas(g), 6)

			w.takeCalls()
			group, errs := w.group(g), make([]error, 20)
			var calls sync.WaitGroup
			for i := range errs {
				calls.Go(func() { errs[i] = group.IncreaseSize(w.Ctx, 1) })
			}
			calls.Wait()
			w.Must(errors.Join(errs...))
			want(w, "replicas after our own", w.replicas(g), 26)
			want(w, "writes", len(slices.DeleteFunc(w.takeCalls(), func(call string) bool { return call != write })), len(errs))
		})
	}
}

func TestEndlessConflictsAreAnError(t *testing.T) {
	run(t, func(w *world) {
		g, nodes := w.add(deployments, "a", 1)
		w.start()
		w.always(patchScale, preceded(func() { w.setStatus(g, fields{"phase": "Busy"}) }))
		w.WantError(w.deleteNodes(g, nodes...), "Conflict")
		want(w, "replicas", w.replicas(g), 1)
		want(w, "marked", w.marked(), nil)
	})
}

func TestAWriteHoldsUntilTheWatchCatchesUp(t *testing.T) {
	run(t, func(w *world) {
		g, nodes := w.add(deployments, "a", 2)
		w.start()
		w.lag(true)
		w.Must(w.deleteNodes(g, nodes[0]))
		w.refresh()
		want(w, "sizes after a deletion", w.sizes(g), []int{0, 1, 9})
		want(w, "the deleted node", w.placeOf(nodes[0]), "a false")
		w.Must(w.group(g).IncreaseSize(w.Ctx, 3))
		w.refresh()
		want(w, "sizes after an increase", w.sizes(g), []int{0, 4, 9})
		w.setReplicas(g, 2)
		w.lag(false)
		w.refreshAfter(watchLag)
		want(w, "sizes after someone else's write", w.sizes(g), []int{0, 2, 9})
	})
}

func TestAGroupOutsideItsBoundsCanMoveTowardsThem(t *testing.T) {
	run(t, func(w *world) {
		above, nodes := w.add(deployments, "above", 4)
		w.annotate(above, fields{maxSize: "1"})
		w.setReplicas(above, 5)
		below, _ := w.add(deployments, "below", 0)
		w.annotate(below, fields{minSize: "5"})
		w.start()
		w.Must(w.group(above).DecreaseTargetSize(w.Ctx, -1))
		w.Must(w.deleteNodes(above, nodes[0]))
		w.Must(w.group(below).IncreaseSize(w.Ctx, 2))
		w.WantError(w.group(above).IncreaseSize(w.Ctx, 1), "maximum of 1")
		w.WantError(w.group(below).DecreaseTargetSize(w.Ctx, -1), "minimum is 5")
		want(w, "replicas", []int{w.replicas(above), w.replicas(below)}, []int{3, 2})
	})
}

func TestAMarkStaysUnlessTheWriteSurelyFailed(t *testing.T) {
	for name, c := range map[string]struct {
		writes, reads   []interceptor
		replicas        int
		failed, unknown bool
	}{
		"landed, reply lost":   {writes: []interceptor{replaceReply(hang)}, replicas: 1},
		"landed, server error": {writes: []interceptor{replaceReply(refuse(http.StatusInternalServerError))}, replicas: 1},
		"landed, cannot be read": {
			writes:   []interceptor{replaceReply(hang)},
			reads:    []interceptor{nil, hang},
			replicas: 1,
			failed:   true,
			unknown:  true,
		},
		"request lost": {writes: []interceptor{disconnect}, replicas: 1},
		"may yet land": {writes: []interceptor{hang, hang, hang}, replicas: 2, failed: true, unknown: true},
		"server error": {writes: []interceptor{refuse(http.StatusInternalServerError)}, replicas: 1},
		"refused":      {writes: []interceptor{refuse(http.StatusUnprocessableEntity)}, replicas: 2, failed: true},
	} {
		run(t, func(w *world) {
			g, nodes := w.add(deployments, "a", 2)
			w.start()
			w.next(patchScale, c.writes...)
			w.next(readGroup, c.reads...)
			err := w.deleteNodes(g, nodes[0])
			want(w, name+": failed, unknown", []bool{err != nil, errors.Is(err, cloudprovider.ErrUnknownOutcome)},
				[]bool{c.failed, c.unknown})
			want(w, name+": replicas", w.replicas(g), c.replicas)
			want(w, name+": still marked", len(w.marked()) == 1, !c.failed || c.unknown)
		})
	}
}
