package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	// skewMargin covers what a reply's Date header, in whole seconds, leaves unknown about OCI's clock.
	skewMargin = 2 * time.Second
	// coverTime is how long a pool is watched after a withdrawal.
	coverTime = 5 * time.Minute
)

// workRequest is a change that OCI carries out later. Both services spell its status alike.
type workRequest struct {
	id, status string
	finished   time.Time
}

func (r workRequest) isRunning() bool {
	return r.status != "SUCCEEDED" && r.status != "FAILED" && r.status != "CANCELED"
}

type workError struct {
	code, message string
	at            time.Time
}

func serverTime(reply *http.Response) time.Time {
	now, _ := http.ParseTime(reply.Header.Get("Date")) // zero without the header
	return cmp.Or(now, time.Now())
}

// OCI often gives a general code, such as InternalError, and the cause only in the message.
var shortages = []struct {
	code    string
	pattern *regexp.Regexp
}{
	{"QuotaExceeded", regexp.MustCompile(`(?i)QuotaExceeded|quotas? (was|were) exceeded`)},
	{"LimitExceeded", regexp.MustCompile(`(?i)\bLimitExceeded|service limits? (was|were) exceeded`)},
	{"OutOfCapacity", regexp.MustCompile(`(?i)out.?of.?(host.?)?capacity`)},
}

func newFailure(code, message string) *cloudprovider.Failure {
	for _, shortage := range shortages {
		if shortage.pattern.MatchString(code + " " + message) {
			return &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: shortage.code, Message: message}
		}
	}
	return &cloudprovider.Failure{Class: cloudprovider.OtherFailure, Code: cmp.Or(code, "LaunchFailed"), Message: message}
}

// explainShortfall says why the instances that the pool lacks will not come, and how many of them still may.
func (g *group) explainShortfall(ctx context.Context, d *description, since time.Time) (failure *cloudprovider.Failure, launching int) {
	missing := d.size - len(kit.Staying(d.machines))
	if missing <= 0 {
		return nil, 0
	}
	launching = missing
	leftovers := orZero(g.leftovers.Load())
	for _, node := range slices.SortedFunc(maps.Keys(d.failed), func(a, b failedNode) int { return strings.Compare(a.name, b.name) }) {
		if leftovers[node] == nil {
			failure = cmp.Or(failure, d.failed[node])
			launching--
		}
	}
	if failure != nil || since.IsZero() {
		return failure, max(launching, d.launching)
	}
	failure, err := g.failedLaunch(ctx, d, since)
	g.provider.Warn(ctx, "Cannot read a pool's work requests, so a failed launch may show only when its time is up", g.id, err)
	return failure, d.launching
}

// failedLaunch looks for an error since the shortfall began. A launch that is still running counts only for a shortage.
func (g *group) failedLaunch(ctx context.Context, d *description, since time.Time) (failure *cloudprovider.Failure, err error) {
	launches, now, err := g.provider.service.launches(ctx, d)
	if err != nil {
		return nil, err
	}
	earliest := now.Add(-time.Since(since) - skewMargin)
	for _, l := range launches {
		if !l.isRunning() && (l.status != "FAILED" || l.finished.Before(earliest)) {
			continue
		}
		causes, err := g.provider.service.workErrors(ctx, d, l.id)
		for _, cause := range causes {
			found := newFailure(cause.code, cause.message)
			if found.Class == cloudprovider.OutOfResources && (!l.isRunning() || !cause.at.Before(earliest)) {
				return found, nil
			} else if !l.isRunning() {
				failure = cmp.Or(failure, found)
			}
		}
		if !l.isRunning() {
			failure = cmp.Or(failure, newFailure("", "work request "+l.id+" failed"))
		}
		if err != nil {
			return failure, err
		}
	}
	return failure, nil
}

var errLaunching = errors.New("the order stays while a launch is under way, since OCI would then end an instance of its own choice")

// checkWithdrawal refuses to lower the size while OCI may be filling it, unless the pool has no instance to lose.
func (g *group) checkWithdrawal(ctx context.Context, d *description) error {
	instances := len(kit.Staying(d.machines))
	switch {
	case d.running > d.listedRunning:
		return fmt.Errorf("the pool counts %d running instances and lists %d: set OCI_COMPARTMENT_ID to the others' compartment",
			d.running, d.listedRunning)
	case instances == 0:
		return nil
	case d.launching > 0:
		return errLaunching
	case instances < len(d.machines):
		return errors.New("the order stays while an instance is being deleted, since the size may yet drop for it")
	}
	launches, now, err := g.provider.service.launches(ctx, d)
	// The usual policy for node pools does not cover their work requests.
	if err != nil && (d.scaling || !isDenied(err)) {
		return fmt.Errorf("the order stays, since the work requests that would show a launch cannot be read: %w", err)
	}
	for _, l := range launches {
		if l.isRunning() || l.status == "SUCCEEDED" && now.Sub(l.finished) < staleTime {
			return errLaunching
		}
	}
	// An instance may have appeared between the two reads.
	again, err := g.describe(ctx)
	if err == nil && (again.launching > 0 || len(kit.Staying(again.machines)) != instances) {
		return kit.ErrConflict
	}
	return err
}

// coverLateInstances is for a launch that began in the moment between the last check and a withdrawal.
func (g *group) coverLateInstances(ctx context.Context, d *description, withdrawnAt time.Time) error {
	if time.Since(withdrawnAt) >= coverTime || len(kit.Staying(d.machines)) <= d.size {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callDeadline)
	defer cancel()
	return g.provider.Cover(ctx, g.id)
}
