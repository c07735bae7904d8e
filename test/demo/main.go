// Command demo shows the autoscaler at work on the rig: a real control plane and a simulated CoreWeave cloud.
// It exits non-zero unless the story happens as told. Run it with "make demo".
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

const exitInterrupted = 130

func main() {
	stay := flag.Bool("stay", false, "keep the cluster up afterwards, until Ctrl-C")
	flag.Parse()
	os.Exit(run(*stay))
}

func run(stay bool) int {
	// SIGPIPE is here so that piping the timeline into a pager that quits still cleans up.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()

	var told bool
	failed := runScript(ctx, func(s *script) {
		d := setUp(s)
		d.growOnce()
		d.shrinkToZero()
		d.growFromMemory()
		d.moveToCheaperPool()
		d.buyForGang()
		d.sumUp()
		told = true
		if stay && !s.Failed() {
			d.stayUp()
		}
	})
	switch {
	case failed:
		fmt.Fprintln(os.Stderr, "The demo failed.")
		return 1
	case !told:
		fmt.Println("\nInterrupted; everything is cleaned up.")
		return exitInterrupted
	}
	return 0
}
