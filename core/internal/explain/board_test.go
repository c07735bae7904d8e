package explain

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/cost"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/processors/templates"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/utilization"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

type boundedGroup struct{ *fixture.Group }

func (boundedGroup) MinSize() int { return 0 }
func (boundedGroup) MaxSize() int { return 1000 }

// largeLoop has 50 groups of GPU nodes, with 30 pods on each node.
func largeLoop(nodes int) (*Board, *iteration.Record) {
	loop := &iteration.Record{}
	loop.Cluster = &observed.Cluster{Now: time.Now()}
	loop.ScaleDown = scaledown.Plan{Kept: map[string]scaledown.Kept{}, Utilization: map[string]utilization.Utilization{}}
	for i := range 50 {
		loop.Cluster.Groups = append(loop.Cluster.Groups, &observed.Group{
			NodeGroup: boundedGroup{&fixture.Group{Called: fmt.Sprint("group-", i)}},
		})
	}
	pods := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for i := range nodes {
		name := fmt.Sprintf("node-%04d", i)
		node := &observed.Node{
			Node:  fixture.Node(name, "cpu=64 nvidia.com/gpu=8", time.Time{}),
			Sim:   &simulator.Node{},
			Group: loop.Cluster.Groups[i%50],
		}
		loop.Cluster.Nodes = append(loop.Cluster.Nodes, node)
		loop.Usage = append(loop.Usage, cost.Usage{GPUs: 8})
		loop.ScaleDown.Kept[name] = scaledown.Kept{Reason: scaledown.AboveThreshold}
		loop.ScaleDown.Utilization[name] = utilization.Utilization{Value: 1}
		for p := range 30 {
			_ = pods.Add(fixture.Pod(fmt.Sprint(name, "-", p), "cpu=2", fixture.On(name)))
		}
	}
	return NewBoard(Sources{
		Options: config.Default(), Pods: corelisters.NewPodLister(pods),
		Layers:           func(*observed.Group) templates.Layers { return templates.Layers{} },
		OverrideProblems: func() []templates.OverrideProblem { return nil },
	}), loop
}

func BenchmarkPublish1000Nodes(b *testing.B) {
	board, loop := largeLoop(1000)
	for b.Loop() {
		board.Publish(b.Context(), loop)
	}
}

// Only the first request after a loop costs this much.
func BenchmarkPage5000Nodes(b *testing.B) {
	board, loop := largeLoop(5000)
	for b.Loop() {
		board.Publish(b.Context(), loop)
		reply := httptest.NewRecorder()
		board.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", http.NoBody))
		b.ReportMetric(float64(reply.Body.Len()), "B/page")
	}
}
