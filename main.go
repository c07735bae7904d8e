// Command cluster-autoscaler grows and shrinks a Kubernetes cluster's node groups to fit its pods.
package main

import (
	"os"

	"k8s.io/autoscaler/cluster-autoscaler/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
