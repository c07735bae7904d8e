package core

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"

	"k8s.io/autoscaler/cluster-autoscaler/config"
)

func TestAGroupsThresholdAboveOneIsLoggedOnce(t *testing.T) {
	share := 50.0
	plain := &pool{name: "plain", max: 9, size: cpuNode, own: func(g *config.Group) { g.UtilizationThreshold = share }}
	gpu := &pool{name: "gpu", max: 9, size: cpuNode, own: func(g *config.Group) { g.GPUUtilizationThreshold = 1.01 }}
	whole := &pool{name: "whole", max: 9, size: cpuNode, own: func(g *config.Group) { g.UtilizationThreshold = 1 }}
	scenario(t, func(w *world) {
		var mu sync.Mutex
		var warnings []string
		w.logger = funcr.New(func(_, line string) {
			if _, subject, found := strings.Cut(line, `write half as 0.5" "error"=null `); found {
				mu.Lock()
				defer mu.Unlock()
				warnings = append(warnings, subject)
			}
		}, funcr.Options{})
		w.options.GroupDefaults.GPUUtilizationThreshold = 70 // the flag's slip is not every group's
		for _, share = range []float64{50, 0.5, 50} {
			w.run(time.Minute)
		}
		want := []string{`"group"="plain" "threshold"=50`, `"group"="gpu" "threshold"=1.01`, `"group"="plain" "threshold"=50`}
		if diff := cmp.Diff(want, warnings); diff != "" {
			w.t.Errorf("the warnings differ (-want +got):\n%s", diff)
		}
	}, plain, gpu, whole)
}
