package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
)

// script is to the rig what a test would be. Once it is interrupted, errors are only echoes of that and go unreported.
type script struct {
	ctx      context.Context
	dir      string
	cleanups []func()
	failed   atomic.Bool
}

// runScript runs body, then ends every process and removes every file that the rig made.
func runScript(ctx context.Context, body func(*script)) (failed bool) {
	dir, err := os.MkdirTemp("", "cluster-autoscaler-demo-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return true
	}
	ctx, cancel := context.WithCancel(ctx)
	s := &script{ctx: ctx, dir: dir}
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	isolate(func() { body(s) })
	cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		isolate(cleanup)
	}
	return s.Failed()
}

// isolate runs f on a goroutine that Fatalf may end.
func isolate(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (s *script) Context() context.Context { return s.ctx }
func (s *script) Helper()                  {}
func (s *script) Failed() bool             { return s.failed.Load() }
func (s *script) Cleanup(f func())         { s.cleanups = append(s.cleanups, f) }

func (s *script) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func (s *script) Errorf(format string, args ...any) {
	if s.ctx.Err() == nil {
		s.failed.Store(true)
		s.Logf("\nerror: "+format, args...)
	}
}

// Skipf fails, since a demo that cannot run has shown nothing.
func (s *script) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

func (s *script) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *script) TempDir() string {
	dir, err := os.MkdirTemp(s.dir, "")
	if err != nil {
		s.Fatalf("%v", err)
	}
	return dir
}
