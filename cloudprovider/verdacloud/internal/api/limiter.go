package api

import (
	"context"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Verda counts a project's requests in windows of a minute: all of them, and those of each method and path.
const (
	window        = time.Minute
	endpointLimit = 60
	listLimit     = 120
	// The burst and a minute's refill stay below the project's 500.
	projectBurst, projectRate = 200, 4.8
	// unknownWait applies where the API does not say how long to wait.
	unknownWait = 5 * time.Second
	longestWait = 10 * time.Minute
)

// limiter keeps to the documented limits by itself, and to the API's own count where others share the project.
type limiter struct {
	bucket *rate.Limiter

	mu        sync.Mutex
	project   budget
	endpoints map[string]*budget
}

// budget is a sliding window. A bucket that is safe for any window would have to halve either the burst or the rate.
type budget struct {
	// limit is zero for the project, which the bucket limits.
	limit       int
	underway    int
	ended       []time.Time
	pausedUntil time.Time
}

// turn is the right to send one request.
type turn struct {
	limiter  *limiter
	endpoint *budget
}

func newLimiter() *limiter {
	return &limiter{bucket: rate.NewLimiter(projectRate, projectBurst), endpoints: map[string]*budget{}}
}

// wait returns ErrThrottled at once if the turn would come after the context's deadline.
func (l *limiter) wait(ctx context.Context, endpoint string) (turn, error) {
	for ctx.Err() == nil {
		t, delay := l.take(endpoint)
		if delay <= 0 {
			return t, nil
		}
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= delay {
			return turn{}, ErrThrottled
		}
		_ = sleep(ctx, delay)
	}
	return turn{}, ctx.Err()
}

// take returns a turn, or how long to wait before asking again.
func (l *limiter) take(endpoint string) (turn, time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(l.endpoints, func(_ string, b *budget) bool {
		b.ended = slices.DeleteFunc(b.ended, func(at time.Time) bool { return now.Sub(at) > window })
		return b.underway+len(b.ended) == 0 && !b.pausedUntil.After(now)
	})
	b := l.endpoints[endpoint]
	if b == nil {
		b = &budget{limit: endpointLimit}
		if endpoint == "GET /instances" || endpoint == "GET /volumes" {
			b.limit = listLimit
		}
		l.endpoints[endpoint] = b
	}
	delay := max(b.pausedUntil.Sub(now), l.project.pausedUntil.Sub(now))
	if b.underway >= b.limit {
		delay = max(delay, time.Second)
	} else if b.underway+len(b.ended) >= b.limit {
		delay = max(delay, b.ended[0].Add(window).Sub(now)+time.Millisecond)
	}
	if delay <= 0 && !l.bucket.AllowN(now, 1) {
		delay = time.Second / 4
	}
	if delay > 0 {
		return turn{}, delay
	}
	b.underway++
	l.project.underway++
	return turn{l, b}, 0
}

func (t turn) giveBack() {
	t.limiter.mu.Lock()
	defer t.limiter.mu.Unlock()
	t.endpoint.underway--
	t.limiter.project.underway--
}

var (
	remainingParameter = regexp.MustCompile(`;\s*r=(\d+)`)
	resetParameter     = regexp.MustCompile(`;\s*t=(\d+)`)
)

// end dates the request by its reply, which is the latest that the API can have counted it. The reply may be nil.
func (t turn) end(got *reply) {
	t.limiter.mu.Lock()
	defer t.limiter.mu.Unlock()
	t.endpoint.underway--
	t.limiter.project.underway--
	t.endpoint.ended = append(t.endpoint.ended, time.Now())
	if got == nil {
		return
	}
	if got.status == http.StatusTooManyRequests {
		t.endpoint.pause(retryAfter(got.header.Get("Retry-After")))
	}
	for item := range strings.SplitSeq(strings.Join(got.header.Values("RateLimit"), ","), ",") {
		b := t.endpoint
		if strings.Contains(item, `"project"`) {
			b = &t.limiter.project
		}
		left, hasLeft := parameter(remainingParameter, item)
		if reset, ok := parameter(resetParameter, item); ok && hasLeft && b.isUsedUp(left) {
			b.pause(time.Duration(reset+1) * time.Second) // the API may have rounded down
		}
	}
}

// isUsedUp judges the API's count of requests left. Those under way may be in that count already, so they are held
// against it only where someone else is spending too.
func (b *budget) isUsedUp(left int) bool {
	alone := b.limit > 0 && b.limit-left <= b.underway+len(b.ended)
	return !alone && left <= b.underway
}

func (b *budget) pause(d time.Duration) {
	if until := time.Now().Add(min(d, longestWait)); until.After(b.pausedUntil) {
		b.pausedUntil = until
	}
}

func parameter(pattern *regexp.Regexp, item string) (int, bool) {
	match := pattern.FindStringSubmatch(item)
	if match == nil {
		return 0, false
	}
	n, err := strconv.ParseInt(match[1], 10, 32)
	return int(n), err == nil
}

func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseInt(value, 10, 32); err == nil {
		return time.Duration(max(seconds, 1)) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(time.Until(at), time.Second)
	}
	return unknownWait
}
