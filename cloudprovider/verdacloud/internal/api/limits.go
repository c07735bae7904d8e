package api

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/cache"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// limits keeps to Verda's requests a minute: 500 for the project, and 60 for each kind of write.
type limits struct {
	project *rate.Limiter
	// endpoints have a slot for each request, which is held until a minute after its reply. A token bucket that
	// is safe for any minute would halve the burst.
	endpoints map[string]*semaphore.Weighted
	// pauses holds the time until which Verda has closed an endpoint, or "project", as others spend requests too.
	pauses *cache.Expiring
}

func newLimits() *limits {
	return &limits{project: rate.NewLimiter(4.8, 200), pauses: cache.NewExpiring(), endpoints: map[string]*semaphore.Weighted{
		"POST /instances": semaphore.NewWeighted(60), "PUT /instances": semaphore.NewWeighted(60),
		"POST /scripts": semaphore.NewWeighted(60),
	}}
}

// wait reports whether the request may be sent. If so, call done once it has ended.
func (l *limits) wait(ctx context.Context, r request) (done func(), ok bool) {
	for _, name := range []string{r.String(), "project"} {
		if until, paused := l.pauses.Get(name); paused && (r.impatient || !kit.Pause(ctx, time.Until(until.(time.Time)))) {
			return nil, false
		}
	}
	slots := cmp.Or(l.endpoints[r.String()], semaphore.NewWeighted(1))
	if !slots.TryAcquire(1) && (r.impatient || slots.Acquire(ctx, 1) != nil) {
		return nil, false
	}
	if l.project.Wait(ctx) != nil {
		slots.Release(1)
		return nil, false
	}
	return func() { time.AfterFunc(time.Minute, func() { slots.Release(1) }) }, true
}

var usedUp = regexp.MustCompile(`"(project|endpoint)";\s*r=0;\s*t=(\d{1,3})\b`)

func (l *limits) observe(r request, got *reply) {
	pause := func(name string, d time.Duration) { l.pauses.Set(name, time.Now().Add(d), d) }
	if got.status == http.StatusTooManyRequests {
		pause(r.String(), retryAfter(got.header.Get("Retry-After")))
	}
	for _, match := range usedUp.FindAllStringSubmatch(strings.Join(got.header.Values("RateLimit"), ","), -1) {
		seconds, _ := strconv.Atoi(match[2])
		pause(strings.Replace(match[1], "endpoint", r.String(), 1), time.Duration(seconds+1)*time.Second) // Verda may round down
	}
}

func retryAfter(value string) time.Duration {
	wait := 5 * time.Second
	if seconds, err := strconv.ParseInt(value, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(value); err == nil {
		wait = time.Until(at)
	}
	return min(max(wait, time.Second), 10*time.Minute)
}
