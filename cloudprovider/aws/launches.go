package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	// launchChecks caps the groups whose activities one refresh reads, at a call each. The others take their turn.
	launchChecks = 20
	// skewMargin covers what a reply's Date header, in whole seconds, leaves unknown about AWS's clock.
	skewMargin = 2 * time.Second
	// retryPause is how long after a failed launch AWS is taken to make no further attempt.
	retryPause = 30 * time.Second
)

// shortfall is a period in which a group has fewer live instances than it desires.
type shortfall struct {
	since, checkedAt time.Time
	// Failures up to earlierFailure, by AWS's clock, belong to an earlier shortfall.
	earlierFailure time.Time
	launches
}

// launches sums up a group's scaling activities.
type launches struct {
	// launching counts the unfinished launches whose instance the group does not list yet.
	launching int
	// failure is the newest failed launch, if any, and failedAt its start.
	failure  *cloudprovider.Failure
	failedAt time.Time
	// justFailed is true if the newest finished launch failed within retryPause.
	justFailed bool
}

// checkLaunches looks for failures in the groups that lack instances.
func (p *provider) checkLaunches(ctx context.Context, groups []*group) {
	var short []*group
	for _, g := range groups {
		if since := p.Status(g.name).ShortSince; !since.Equal(g.since) {
			g.shortfall = shortfall{since: since, earlierFailure: cmp.Or(g.failedAt, g.earlierFailure)}
		}
		if !g.since.IsZero() {
			short = append(short, g)
		}
	}
	slices.SortStableFunc(short, func(a, b *group) int { return a.checkedAt.Compare(b.checkedAt) })
	for _, g := range short[:min(len(short), launchChecks)] {
		g.checkedAt = time.Now()
		found, err := g.readLaunches(ctx, g.since, g.earlierFailure)
		p.warn(ctx, "Cannot tell whether the launches of an Auto Scaling group fail", g.name, err)
		if err == nil {
			// One placeholder always fails, so that the core backs off at once.
			found.launching = min(found.launching, p.Status(g.name).Target-len(g.latest.Load().weights)-1)
			g.launches = found
		} else if errors.Is(err, context.DeadlineExceeded) || isBusy(err) {
			return
		}
	}
}

// readLaunches reads all unfinished activities, which AWS lists first, and the finished ones back to since.
func (g *group) readLaunches(ctx context.Context, since, earlierFailure time.Time) (found launches, err error) {
	var newest time.Time
	var lastPage bool
	input := &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &g.name, MaxRecords: aws.Int32(pageSize)}
	for page, err := range pages(ctx, autoscaling.NewDescribeScalingActivitiesPaginator(g.provider.client.scaling, input)) {
		if err != nil {
			return launches{}, err
		}
		awsNow, _ := awsmiddleware.GetServerTime(page.ResultMetadata)
		awsNow = cmp.Or(awsNow, time.Now())
		earliest := awsNow.Add(-time.Since(since) - skewMargin)
		for _, activity := range page.Activities {
			start := aws.ToTime(activity.StartTime)
			text := aws.ToString(activity.Description)
			failed := activity.StatusCode == "Failed" || activity.StatusCode == "Cancelled"
			finished := failed || activity.StatusCode == "Successful"
			lastPage = lastPage || finished && start.Before(earliest)
			// Activities have no type, but a description such as "Launching a new EC2 instance: i-0123".
			if text != "" && !strings.HasPrefix(text, "Launching") || strings.Contains(text, "into warm pool") {
				continue
			}
			if id := text[strings.LastIndexByte(text, ' ')+1:]; !finished && g.latest.Load().weights[id] == 0 {
				found.launching++
			}
			if finished && start.After(newest) {
				newest = start
				found.justFailed = failed && awsNow.Sub(*cmp.Or(activity.EndTime, &start)) < retryPause
			}
			if failed && !start.Before(earliest) && start.After(cmp.Or(found.failedAt, earlierFailure)) {
				found.failure = &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "placeholder-cannot-be-fulfilled"}
				found.failure.Message = cmp.Or(aws.ToString(activity.StatusMessage), "AWS cannot launch an instance for this group")
				found.failedAt = start
			}
		}
		if lastPage {
			break
		}
	}
	return found, nil
}

// checkWithdrawal refuses to lower the desired capacity while AWS may be filling it. The API has no conditional write,
// and an instance above the capacity makes AWS end one of its own choice.
func (g *group) checkWithdrawal(ctx context.Context, d *description) error {
	found, err := g.readLaunches(ctx, time.Now(), time.Time{})
	switch {
	case err != nil && !strings.HasPrefix(errorCode(err), "AccessDenied"): // older policies lack this call
		return err
	case found.launching > 0:
		return fmt.Errorf("the order stays while %d launches are unfinished", found.launching)
	case d.exposed && !found.justFailed && !d.isSuspended("Launch"):
		return errors.New("the order stays until DescribeScalingActivities shows that a launch has just failed, " +
			"since a late instance would make AWS end a running one that has no scale-in protection")
	}
	// A launch that has just finished is in neither the earlier read nor the count.
	if _, err = g.Read(ctx); err == nil && g.read.Load().units != d.units {
		return kit.ErrConflict
	}
	return err
}

// coverLateInstances looks each second for instances that show only after a withdrawal.
func (g *group) coverLateInstances(period time.Duration) {
	g.provider.Go(func(ctx context.Context) {
		for end := time.Now().Add(period); kit.Pause(ctx, time.Second) && time.Now().Before(end); {
			g.provider.warn(ctx, "Cannot cover instances that arrive after a withdrawal", g.name, g.provider.Cover(ctx, g.name))
		}
	})
}
