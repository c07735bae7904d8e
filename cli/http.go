package cli

import (
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/component-base/metrics/legacyregistry"

	"k8s.io/autoscaler/cluster-autoscaler/internal/snapshotz"
)

func endpoints(registry *prometheus.Registry, health *health, snapshots *snapshotz.Endpoint, profiling bool) http.Handler {
	mux := http.NewServeMux()
	// The legacy registry has the Go runtime's and the process's series.
	mux.Handle("/metrics", promhttp.HandlerFor(prometheus.Gatherers{legacyregistry.DefaultGatherer, registry}, promhttp.HandlerOpts{}))
	mux.Handle("/health-check", health)
	if snapshots != nil {
		mux.Handle("/snapshotz", snapshots)
	}
	if profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return mux
}

// serve starts the HTTP server, and returns the function that stops it.
func serve(address string, handler http.Handler) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("listening on --address: %w", err)
	}
	return start(listener, &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}), nil
}

func start(listener net.Listener, server *http.Server) (stop func()) {
	go func() { _ = server.Serve(listener) }() // it returns only once closed
	return func() { _ = server.Close() }
}
