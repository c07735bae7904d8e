// Package monitoring checks the chart's alerts and dashboard.
package monitoring

import (
	"regexp"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/core/metrics"
)

var seriesName = regexp.MustCompile(`cluster_autoscaler_\w+`)

// A query for a series that was renamed stays empty, and its alert never fires.
func TestQueriesUseOnlySeriesThatExist(t *testing.T) {
	registry := prometheus.NewRegistry()
	metrics.New(registry)
	descriptions := make(chan *prometheus.Desc)
	go func() { registry.Describe(descriptions); close(descriptions) }()
	exported := sets.New[string]()
	for description := range descriptions {
		exported.Insert(seriesName.FindString(description.String()))
	}

	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		used := sets.New(seriesName.FindAllString(read(t, chartFiles+file), -1)...)
		if unknown := used.Difference(exported); len(used) == 0 || len(unknown) > 0 {
			t.Errorf("%s uses %d series, of which these are not exported: %v", file, len(used), sets.List(unknown))
		}
	}
}
