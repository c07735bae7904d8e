package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/oauth2"
)

const renewEarly = 30 * time.Second

// Authenticate obtains a token. The error wraps ErrCredentials if Verda rejects the client.
func (c *Client) Authenticate(ctx context.Context) error {
	_, err := c.currentToken(ctx)
	return err
}

func (c *Client) currentToken(ctx context.Context) (*oauth2.Token, error) {
	select {
	case c.tokenLock <- struct{}{}:
		defer func() { <-c.tokenLock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	early := renewEarly
	if c.token != nil {
		early = min(early, time.Duration(c.token.ExpiresIn)*time.Second/2)
	}
	token, err := oauth2.ReuseTokenSourceWithExpiry(c.token, grant{ctx, c}, early).Token()
	c.token = token
	return token, err
}

// discardToken leaves a newer token alone, so that many calls which fail together renew once.
func (c *Client) discardToken(ctx context.Context, rejected *oauth2.Token) {
	select {
	case c.tokenLock <- struct{}{}:
		if c.token == rejected {
			c.token = nil
		}
		<-c.tokenLock
	case <-ctx.Done():
	}
}

// grant is the client credentials grant, which Verda wants as JSON where the standard has a form.
// It is repeated for each token, so no refresh token can go stale.
type grant struct {
	ctx    context.Context
	client *Client
}

// Token hides the type of its errors, or they would pass for the answer to the call that needed the token.
func (g grant) Token() (*oauth2.Token, error) {
	r := request{method: http.MethodPost, path: "/oauth2/token", anonymous: true, confidential: true, body: map[string]string{
		"grant_type": "client_credentials", "client_id": g.client.options.ClientID, "client_secret": g.client.options.ClientSecret,
	}}
	got, err := g.client.do(g.ctx, r)
	switch status := statusOf(err); {
	case status == http.StatusBadRequest || status == http.StatusUnauthorized:
		return nil, fmt.Errorf("%w: %s", ErrCredentials, err.Error())
	case err != nil && g.ctx.Err() != nil:
		return nil, g.ctx.Err()
	case err != nil:
		return nil, errors.New(err.Error())
	}
	token, err := decode[oauth2.Token](r, got)
	if err != nil {
		return nil, err
	} else if token.AccessToken == "" {
		return nil, fmt.Errorf("%s: the reply has no access token", r)
	}
	if token.ExpiresIn > 0 {
		token.Expiry = time.Now().Add(time.Duration(token.ExpiresIn) * time.Second)
	}
	return &token, nil
}
