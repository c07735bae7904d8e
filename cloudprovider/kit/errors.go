package kit

import (
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// A driver wraps these refusals to tell the kit what to do next.
var (
	// ErrConflict means that the group has changed since it was read. The write starts again.
	ErrConflict = Refused(errors.New("the group has changed meanwhile"))
	// ErrGone means that the machines to delete no longer exist, and that the size was not lowered.
	ErrGone = Refused(errors.New("the machine is gone"))
	// ErrLater means that a Counted group's machine cannot be deleted yet. It leaves the target at once,
	// and its deletion is sent again after each Refresh.
	ErrLater = Refused(errors.New("the machine cannot be deleted yet"))
)

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refused marks the error of a write that has changed nothing and never will. A *cloudprovider.Failure is a refusal too.
// It returns nil for nil.
func Refused(err error) error {
	if err == nil {
		return nil
	}
	return refusal{err}
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[refusal](err)
	_, failed := errors.AsType[*cloudprovider.Failure](err)
	return (refused || failed) && !errors.Is(err, cloudprovider.ErrUnknownOutcome)
}

// retry is a refusal after which the write starts again.
type retry struct {
	error
	after time.Duration
}

func (r retry) Unwrap() []error { return []error{r.error, ErrConflict} }

// StartAgain is ErrConflict with a cause, and a pause before the group is read again.
func StartAgain(after time.Duration, cause error) error { return retry{cause, after} }

// KubernetesError marks the refusals among the errors of a write to an API server.
// After a conflict, or the pause that a busy server asks for, the write starts again.
func KubernetesError(err error) error {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case apierrors.IsConflict(err):
		return retry{error: err}
	case apierrors.IsTooManyRequests(err):
		seconds, _ := apierrors.SuggestsClientDelay(err)
		return retry{err, time.Duration(min(max(seconds, 1), 30)) * time.Second}
	case answered && status.ErrStatus.Code < http.StatusInternalServerError && status.ErrStatus.Code != http.StatusRequestTimeout,
		utilnet.IsConnectionRefused(err):
		return Refused(err)
	}
	return err
}

func failureOf(err error) *cloudprovider.Failure {
	if failure, typed := errors.AsType[*cloudprovider.Failure](err); typed {
		return failure
	}
	return &cloudprovider.Failure{Class: cloudprovider.OtherFailure, Code: "create_failed", Message: err.Error()}
}
