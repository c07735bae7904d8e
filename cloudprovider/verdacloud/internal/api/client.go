// Package api is a client for the part of Verda's REST API that the provider needs. It keeps to the rate limits,
// repeats only what is safe to repeat, and keeps secrets out of its errors. Of the autoscaler it imports the contract and the kit.
package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/sync/semaphore"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	callTimeout  = time.Minute
	maxRetries   = 3
	maxThrottles = 10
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
	options  Options
	limits   *limits
	renewing *semaphore.Weighted
	token    atomic.Pointer[oauth2.Token]
}

// New returns a client. It makes no call.
func New(options Options) *Client {
	return &Client{options: options, limits: newLimits(), renewing: semaphore.NewWeighted(1)}
}

type request struct {
	method, path, query string
	body                any
	anonymous           bool
	// confidential hides the API's message, which could quote any part of the body.
	confidential bool
	// impatient fails with ErrThrottled rather than wait for the next minute.
	impatient bool
	// sending marks a call that creates something, and is neither repeated once it may have arrived nor interrupted.
	// It is asked after all waiting, and can still call the request off.
	sending func() error
}

func (r request) String() string { return r.method + " " + r.path }

type reply struct {
	status int
	header http.Header
	body   []byte
}

// do returns a 2xx reply or an error, which wraps cloudprovider.ErrUnknownOutcome if any attempt at a write may take effect.
func (c *Client) do(ctx context.Context, r request) (*reply, error) {
	var unknown error
	for retries, throttles, renewals := 0, 0, 0; ; {
		got, err := c.attempt(ctx, r)
		if err == nil {
			return got, nil
		}
		failure, ok := errors.AsType[*callError](err)
		if ok && failure.isTransient() && !failure.unsent && r.method != http.MethodGet && !r.anonymous {
			unknown = fmt.Errorf("%w (%w)", err, cloudprovider.ErrUnknownOutcome)
		}
		switch {
		case !ok || unknown != nil && r.sending != nil:
		case failure.status == http.StatusUnauthorized && !r.anonymous && renewals == 0:
			renewals++
			continue
		case failure.status == http.StatusTooManyRequests && throttles < maxThrottles:
			throttles++
			continue
		case failure.isTransient() && retries < maxRetries && kit.Pause(ctx, time.Second/2<<retries):
			retries++
			continue
		}
		return nil, fmt.Errorf("%s: %w", r, cmp.Or(unknown, err))
	}
}

func (c *Client) attempt(ctx context.Context, r request) (_ *reply, err error) {
	done, ok := c.limits.wait(ctx, r)
	if !ok {
		return nil, cmp.Or(ctx.Err(), ErrThrottled)
	}
	defer done()
	// The token comes second, since it could expire during the wait.
	token := &oauth2.Token{}
	if !r.anonymous {
		token, err = c.Token(ctx)
	}
	if err == nil && r.sending != nil {
		err = r.sending()
		ctx = context.WithoutCancel(ctx)
	}
	if err != nil {
		return nil, err
	}
	began, log := time.Now(), klog.FromContext(ctx)
	got, err := c.exchange(ctx, r, token)
	if !c.options.Debug {
		log = log.V(5)
	}
	log.Info("Called Verda", "method", r.method, "path", r.path, "status", got.status, "took", time.Since(began))
	c.limits.observe(r, got)
	if got.status == http.StatusUnauthorized {
		c.token.CompareAndSwap(token, nil) // many calls that fail together renew once
	}
	if err == nil && got.status/100 != 2 {
		err = c.errorOf(r, got, token.AccessToken)
	}
	return got, err
}

// exchange uses the transport directly, because following a redirect would send a body a second time and elsewhere.
func (c *Client) exchange(ctx context.Context, r request, token *oauth2.Token) (got *reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var unsent atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { unsent.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { unsent.Store(false) },
	})
	var body []byte
	if r.body != nil {
		body, _ = json.Marshal(r.body) // our own types always encode
	}
	request, err := http.NewRequestWithContext(ctx, r.method, c.options.BaseURL+r.path, bytes.NewReader(body))
	if err != nil {
		return &reply{}, err
	}
	request.URL.RawQuery = r.query
	request.Header.Set("User-Agent", c.options.UserAgent)
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if !r.anonymous {
		token.SetAuthHeader(request)
	}
	response, err := c.options.Transport.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(http.MaxBytesReader(nil, response.Body, maxReplySize))
	}
	if err != nil {
		return &reply{}, &callError{text: err.Error(), unsent: unsent.Load()}
	}
	return &reply{status: response.StatusCode, header: response.Header, body: body}, nil
}

// Token repeats the client credentials grant when the last token is old. Package clientcredentials cannot, since Verda
// wants JSON. The error wraps ErrCredentials if Verda rejects the client.
func (c *Client) Token(ctx context.Context) (*oauth2.Token, error) {
	if err := c.renewing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.renewing.Release(1)
	if token := c.token.Load(); token.Valid() {
		return token, nil
	}
	grant := map[string]string{"grant_type": "client_credentials", "client_id": c.options.ClientID, "client_secret": c.options.ClientSecret}
	r := request{method: http.MethodPost, path: "/oauth2/token", anonymous: true, confidential: true, body: grant}
	token, _, err := fetch[oauth2.Token](ctx, c, r)
	// The cause is not wrapped, or it would pass for the answer to the call that needed the token.
	failure, ok := errors.AsType[*callError](err)
	if ok && slices.Contains([]int{http.StatusBadRequest, http.StatusUnauthorized}, failure.status) {
		return nil, fmt.Errorf("%w: %s", ErrCredentials, err.Error())
	} else if err != nil || token.AccessToken == "" {
		return nil, errors.New(cmp.Or(err, fmt.Errorf("%s: the reply has no access token", r)).Error())
	}
	if life := time.Duration(token.ExpiresIn) * time.Second; life > 0 {
		token.Expiry = time.Now().Add(life - min(20*time.Second, life/4))
	}
	c.token.Store(&token)
	return &token, nil
}

// fetch's errors name no part of the body, which may hold secrets.
func fetch[T any](ctx context.Context, c *Client, r request) (value T, header http.Header, err error) {
	got, err := c.do(ctx, r)
	if err != nil {
		return value, nil, err
	}
	err = json.Unmarshal(got.body, &value)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s: field %q of the reply has an unexpected type", r, wrong.Field)
	} else if err != nil {
		err = fmt.Errorf("%s: the reply is not the expected JSON", r)
	}
	return value, got.header, err
}
