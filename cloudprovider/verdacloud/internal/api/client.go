// Package api is a client for the part of Verda's REST API that the provider needs. It keeps to the rate limits,
// repeats only what is safe to repeat, and keeps secrets out of its errors. It imports nothing of the autoscaler.
package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"k8s.io/klog/v2"
)

const (
	callTimeout  = time.Minute
	maxRetries   = 3
	maxThrottles = 10
	firstBackoff = 500 * time.Millisecond
	maxReplySize = 64 << 20
)

// Options is what a client is built from.
type Options struct {
	BaseURL, ClientID, ClientSecret, UserAgent string
	// Debug logs each call's method, path, status and duration at any verbosity.
	Debug bool
	// Secrets are removed from the API's messages, as are the client's own credentials.
	Secrets   []string
	Transport http.RoundTripper
}

// Client talks to one project. It may be used from several goroutines.
type Client struct {
	options Options
	limits  *limiter
	// tokenLock is held by sending to it, so that a waiting call can be cancelled. It guards token.
	tokenLock chan struct{}
	token     *oauth2.Token
}

// New returns a client. It makes no call.
func New(options Options) *Client {
	return &Client{options: options, limits: newLimiter(), tokenLock: make(chan struct{}, 1)}
}

type request struct {
	method, path string
	query        url.Values
	body         any
	anonymous    bool
	// confidential hides the API's message, which could quote any part of the body.
	confidential bool
	// creates marks a call that is not repeated once it may have arrived, nor interrupted once it is sent.
	creates bool
	// proceed, if set, is asked after all waiting, and can still call the request off.
	proceed func() bool
}

func (r request) String() string { return r.method + " " + r.path }

type reply struct {
	status int
	header http.Header
	body   []byte
}

// do returns a 2xx reply or an error. The error wraps ErrInDoubt if any attempt at a write may have taken effect.
func (c *Client) do(ctx context.Context, r request) (*reply, error) {
	var doubt error
	retries, throttles, renewed := 0, 0, false
	for {
		got, err := c.attempt(ctx, r)
		if err == nil {
			return got, nil
		}
		if r.method != http.MethodGet && !r.anonymous && mayHaveArrived(err) {
			doubt = fmt.Errorf("%s: %w (%w)", r, err, ErrInDoubt)
		}
		switch status := statusOf(err); {
		case doubt != nil && r.creates:
		case status == http.StatusUnauthorized && !r.anonymous && !renewed:
			renewed = true
			continue
		case status == http.StatusTooManyRequests && throttles < maxThrottles:
			throttles++ // the limiter has noted how long to wait
			continue
		case isTransient(err) && retries < maxRetries && sleep(ctx, firstBackoff<<retries) == nil:
			retries++
			continue
		}
		if doubt != nil && (r.creates || !isRefusal(err)) {
			return nil, doubt
		}
		return nil, fmt.Errorf("%s: %w", r, err)
	}
}

func (c *Client) attempt(ctx context.Context, r request) (*reply, error) {
	turn, err := c.limits.wait(ctx, r.String())
	if err != nil {
		return nil, err
	}
	// The token comes second, since it could expire during the wait.
	var token *oauth2.Token
	if !r.anonymous {
		token, err = c.currentToken(ctx)
	}
	if err == nil && r.proceed != nil && !r.proceed() {
		err = context.Canceled
	}
	if err != nil {
		turn.giveBack()
		return nil, err
	}
	began := time.Now()
	got, err := c.exchange(ctx, r, token)
	turn.end(got)
	c.trace(ctx, r, got, time.Since(began))
	switch {
	case err != nil:
		return nil, err
	case got.status/100 == 2:
		return got, nil
	case got.status == http.StatusUnauthorized && token != nil:
		c.discardToken(ctx, token)
	}
	return nil, c.errorOf(r, got, token)
}

// exchange uses the transport directly, because following a redirect would send a body a second time and elsewhere.
func (c *Client) exchange(ctx context.Context, r request, token *oauth2.Token) (*reply, error) {
	if r.creates {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var dialled, connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { dialled.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	request, err := c.encode(ctx, r, token)
	if err != nil {
		return nil, err
	}
	response, err := c.options.Transport.RoundTrip(request)
	if err != nil {
		return nil, &networkError{cause: err, unsent: dialled.Load() && !connected.Load()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxReplySize))
	if err != nil {
		return nil, &networkError{cause: err}
	}
	return &reply{status: response.StatusCode, header: response.Header, body: body}, nil
}

func (c *Client) encode(ctx context.Context, r request, token *oauth2.Token) (*http.Request, error) {
	var body []byte
	if r.body != nil {
		var err error
		if body, err = json.Marshal(r.body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, r.method, c.options.BaseURL+r.path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery = r.query.Encode()
	request.Header.Set("User-Agent", c.options.UserAgent)
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if token != nil {
		token.SetAuthHeader(request)
	}
	return request, nil
}

func (c *Client) trace(ctx context.Context, r request, got *reply, took time.Duration) {
	log, status := klog.FromContext(ctx), 0
	if !c.options.Debug {
		log = log.V(5)
	}
	if got != nil {
		status = got.status
	}
	log.Info("Called Verda", "method", r.method, "path", r.path, "status", status, "took", took)
}

// decode names the kind of fault and no part of the body, which may hold secrets.
func decode[T any](r request, got *reply) (T, error) {
	var value T
	err := json.Unmarshal(got.body, &value)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return value, fmt.Errorf("%s: field %q of the reply has an unexpected type", r, wrong.Field)
	} else if err != nil {
		return value, fmt.Errorf("%s: the reply is not the expected JSON", r)
	}
	return value, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
