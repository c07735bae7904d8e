// Command cluster-autoscaler grows and shrinks a Kubernetes cluster's node groups to fit its pods.
package main

import (
	"os"
	"runtime/debug"

	"k8s.io/autoscaler/cluster-autoscaler/cli"
)

// gcPercent is below Go's 100: the heap is mostly a cache of the cluster, and a loop makes little garbage beside it.
const gcPercent = 30

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	os.Exit(cli.Main(os.Args[1:]))
}
