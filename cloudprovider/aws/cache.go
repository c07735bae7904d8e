package aws

import (
	"context"
	"errors"
	"maps"
	"time"
)

const (
	// retryTime is how long a failed look-up is not repeated.
	retryTime = 2 * time.Minute
	// idleTime is how long an answer outlives its last use.
	idleTime = time.Hour
)

// cache holds the answers to one kind of look-up. A failure keeps the last good answer.
type cache[K comparable, V any] struct {
	lifetime func(K) time.Duration
	entries  map[K]*entry[V]
	// An endpoint that did not answer is left alone for a while, or each key would wait out its own deadline.
	stall      error
	stalledTil time.Time
}

type entry[V any] struct {
	value         V
	known         bool
	err           error
	expires, used time.Time
}

func newCache[K comparable, V any](lifetime func(K) time.Duration) *cache[K, V] {
	return &cache[K, V]{lifetime: lifetime, entries: map[K]*entry[V]{}}
}

func lasting[K comparable](lifetime time.Duration) func(K) time.Duration {
	return func(K) time.Duration { return lifetime }
}

func (c *cache[K, V]) isDue(key K) bool {
	e, now := c.entries[key], time.Now()
	return !now.Before(c.stalledTil) && (e == nil || !now.Before(e.expires))
}

func (c *cache[K, V]) put(key K, value V) {
	now := time.Now()
	c.entries[key] = &entry[V]{value: value, known: true, expires: now.Add(c.lifetime(key)), used: now}
}

// get returns known and an error together when the value is an earlier answer.
func (c *cache[K, V]) get(ctx context.Context, key K, fetch func() (V, error)) (value V, known bool, err error) {
	if c.isDue(key) {
		switch fetched, err := fetch(); {
		case err == nil:
			c.put(key, fetched)
		case ctx.Err() != nil:
			return value, false, err
		default:
			c.fail(key, err)
		}
	}
	e := c.entries[key]
	if e == nil {
		return value, false, c.stall
	}
	e.used = time.Now()
	return e.value, e.known, e.err
}

// need is get for a caller to whom an earlier answer is as good as a new one.
func (c *cache[K, V]) need(ctx context.Context, key K, fetch func() (V, error)) (V, error) {
	value, known, err := c.get(ctx, key, fetch)
	if known {
		return value, nil
	}
	return value, err
}

func (c *cache[K, V]) fail(key K, err error) {
	if c.entries[key] == nil {
		c.entries[key] = &entry[V]{}
	}
	retry := time.Now().Add(retryTime)
	c.entries[key].err, c.entries[key].expires = err, retry
	if errors.Is(err, context.DeadlineExceeded) || isBusy(err) {
		c.stall, c.stalledTil = err, retry
	}
}

func (c *cache[K, V]) prune() {
	maps.DeleteFunc(c.entries, func(_ K, e *entry[V]) bool { return time.Since(e.used) > idleTime })
}
