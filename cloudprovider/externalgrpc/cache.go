package externalgrpc

import (
	"context"
	"sync"
)

// cache keeps the server's answers to one kind of question. It holds no lock during a call, and an answer
// that was asked for before forget or clear is never served after it.
type cache[K comparable, V any] struct {
	mu      sync.Mutex
	answers map[K]*answer[V]
}

type question[V any] = func(context.Context) (V, error)

type answer[V any] struct {
	ready chan struct{}
	value V
	err   error
}

// get serves an error only once, so the next caller asks the server again.
func (c *cache[K, V]) get(ctx context.Context, key K, ask question[V]) (V, error) {
	a := c.await(ctx, key, ask)
	if a.err != nil {
		c.drop(key, a)
	}
	return a.value, a.err
}

// prefetch leaves even an error for the next get, which would otherwise sit through the same time-out.
func (c *cache[K, V]) prefetch(ctx context.Context, key K, ask question[V]) error {
	a := c.await(ctx, key, ask)
	if a.err != nil && ctx.Err() != nil {
		c.drop(key, a)
	}
	return a.err
}

func (c *cache[K, V]) await(ctx context.Context, key K, ask question[V]) *answer[V] {
	c.mu.Lock()
	a, asked := c.answers[key]
	if !asked {
		if c.answers == nil {
			c.answers = map[K]*answer[V]{}
		}
		a = &answer[V]{ready: make(chan struct{})}
		c.answers[key] = a
	}
	c.mu.Unlock()

	if !asked {
		a.value, a.err = ask(ctx)
		close(a.ready)
		return a
	}
	select {
	case <-a.ready:
		return a
	case <-ctx.Done():
		return &answer[V]{err: ctx.Err()}
	}
}

func (c *cache[K, V]) drop(key K, a *answer[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answers[key] == a {
		delete(c.answers, key)
	}
}

func (c *cache[K, V]) forget(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.answers, key)
}

func (c *cache[K, V]) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.answers)
}
