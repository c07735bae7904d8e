// Package transport holds the wrappers that HTTP clients share.
package transport

import (
	"context"
	"io"
	"net/http"
	"time"
)

// Func is an http.RoundTripper.
type Func func(*http.Request) (*http.Response, error)

// RoundTrip calls the function.
func (f Func) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// Refuse ends a request that is not sent.
func Refuse(request *http.Request, cause error) (*http.Response, error) {
	if request.Body != nil {
		_ = request.Body.Close() // it was never read
	}
	return nil, cause
}

// Fenced sends no request while fence returns an error. A nil fence stops none.
func Fenced(fence func() error, next http.RoundTripper) http.RoundTripper {
	if fence == nil {
		return next
	}
	return Func(func(request *http.Request) (*http.Response, error) {
		if err := fence(); err != nil {
			return Refuse(request, err)
		}
		return next.RoundTrip(request)
	})
}

// Limited fails the reading of a reply that is longer than size.
func Limited(size int64, next http.RoundTripper) http.RoundTripper {
	return Func(func(request *http.Request) (*http.Response, error) {
		reply, err := next.RoundTrip(request)
		if err == nil {
			reply.Body = http.MaxBytesReader(nil, reply.Body, size)
		}
		return reply, err
	})
}

// These leave room for one list of the pods of the largest cluster.
const (
	listTimeout = 5 * time.Minute
	maxListSize = 4 << 30
)

// Kubernetes bounds every request to an API server but a watch, which client-go ends itself. A client's own
// time-out cannot do that, since it would cut its watches too.
func Kubernetes(next http.RoundTripper) http.RoundTripper {
	limited := Limited(maxListSize, next)
	return Func(func(request *http.Request) (*http.Response, error) {
		if request.URL.Query().Get("watch") == "true" {
			return next.RoundTrip(request)
		}
		ctx, cancel := context.WithTimeout(request.Context(), listTimeout)
		reply, err := limited.RoundTrip(request.WithContext(ctx))
		if err != nil {
			cancel()
			return nil, err
		}
		reply.Body = cancelling{reply.Body, cancel}
		return reply, nil
	})
}

type cancelling struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelling) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
