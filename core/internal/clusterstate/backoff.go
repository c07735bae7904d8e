package clusterstate

import (
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// Backoff is rule H10. The zero value has seen no failure.
type Backoff struct {
	failedAt time.Time
	length   time.Duration
}

// Fail starts a back-off. One under way restarts at the same length; after one that has ended, the length doubles.
func (b *Backoff) Fail(policy config.Backoff, now time.Time) {
	switch {
	case b.Forgotten(policy, now):
		b.length = policy.Initial
	case !b.Active(now):
		b.length = min(2*b.length, policy.Max)
	}
	b.failedAt = now
}

// Active reports whether the back-off is under way.
func (b *Backoff) Active(now time.Time) bool { return now.Before(b.Until()) }

// Until returns the end of the last back-off.
func (b *Backoff) Until() time.Time { return b.failedAt.Add(b.length) }

// Forgotten reports whether the last failure, if any, is too long ago to count.
func (b *Backoff) Forgotten(policy config.Backoff, now time.Time) bool {
	return b.failedAt.IsZero() || !b.Active(now) && now.Sub(b.failedAt) > policy.Reset
}
