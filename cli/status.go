package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"

	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/core"
)

const defaultStatusAddress = "127.0.0.1:8086"

// statusPage is the handler on --status-address. It has nothing to show until this process runs the loop.
type statusPage struct {
	handler atomic.Pointer[http.Handler]
	// local means that it listens on loopback alone.
	local bool
}

// serve returns the function that stops the server.
func (p *statusPage) serve(ctx context.Context, address string, chosen bool) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil && chosen {
		return nil, fmt.Errorf("listening on --status-address: %w", err)
	} else if err != nil {
		// A command line written for upstream knows nothing of this port, and must go on working.
		klog.FromContext(ctx).Error(err, "The status page and explain are off; choose another --status-address")
		return func() {}, nil
	}
	p.local = listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	klog.FromContext(ctx).Info("Serving the status page", "url", "http://"+listener.Addr().String()+"/")
	return start(listener, p), nil
}

func (p *statusPage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	host := (&url.URL{Host: r.Host}).Hostname()
	_, notAddress := netip.ParseAddr(host)
	switch handler := p.handler.Load(); {
	case p.local && notAddress != nil && host != "localhost":
		// A web site could otherwise read the page, by pointing its own name at the visitor's loopback.
		http.Error(w, "Ask for this page as localhost, or by its address.", http.StatusForbidden)
	case r.ContentLength != 0:
		http.Error(w, "No request has a body here.", http.StatusRequestEntityTooLarge)
	case handler == nil:
		core.RefuseStatusRequest(w, r, http.StatusServiceUnavailable,
			"This process runs no loop: it is starting, or a standby. Ask the holder of the lease.")
	default:
		(*handler).ServeHTTP(w, r)
	}
}
