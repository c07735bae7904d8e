package kit

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
)

// Cache holds the answers to one kind of look-up. It holds no lock during one. Its fields are set before its first use.
type Cache[K comparable, V any] struct {
	// Lifetime is how long an answer is used, and Retry how long a failed look-up is not repeated.
	Lifetime, Retry time.Duration

	once    sync.Once
	answers *cache.Expiring
}

type answer[V any] struct {
	value   V
	known   bool
	err     error
	expires time.Time
}

// Get calls fetch if the key is due. After a failure it returns the last good answer, or the error if there is none.
func (c *Cache[K, V]) Get(ctx context.Context, key K, fetch func() (V, error)) (V, error) {
	a := c.load(key)
	if !time.Now().Before(a.expires) {
		value, err := fetch()
		if err == nil {
			c.Put(key, value)
			return value, nil
		}
		a.err = err
		a.expires = time.Now().Add(c.Retry)
		if ctx.Err() == nil {
			c.store(key, a)
		}
	}
	if a.known {
		return a.value, nil
	}
	return a.value, a.err
}

// Peek returns the last good answer, however old.
func (c *Cache[K, V]) Peek(key K) (value V, known bool) {
	a := c.load(key)
	return a.value, a.known
}

// Due reports whether Get would fetch, so that several keys can be fetched in one call and Put.
func (c *Cache[K, V]) Due(key K) bool { return !time.Now().Before(c.load(key).expires) }

// Put stores an answer.
func (c *Cache[K, V]) Put(key K, value V) {
	c.store(key, answer[V]{value: value, known: true, expires: time.Now().Add(c.Lifetime)})
}

func (c *Cache[K, V]) all() *cache.Expiring {
	c.once.Do(func() {
		c.answers = cache.NewExpiring()
		c.answers.AllowExpiredGet = true
	})
	return c.answers
}

func (c *Cache[K, V]) load(key K) answer[V] {
	stored, _ := c.all().Get(key)
	a, _ := stored.(answer[V])
	return a
}

// store also forgets the keys that nobody has asked for in the hour since they fell due.
func (c *Cache[K, V]) store(key K, a answer[V]) { c.all().Set(key, a, time.Until(a.expires)+time.Hour) }
