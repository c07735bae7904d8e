package custom

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
)

// callTimeout keeps a slow API server from holding the loop.
const callTimeout = 4 * time.Second

// Updates is what a plan has to say about objects, and to write to them.
type Updates struct {
	Reports []Report
	Changes []Change
}

// Add appends another's.
func (u *Updates) Add(other Updates) {
	u.Reports = append(u.Reports, other.Reports...)
	u.Changes = append(u.Changes, other.Changes...)
}

// Change is a write that has yet to be made.
type Change struct {
	// Answer, if set, is news to the object's owner, and is logged once it is written.
	Answer string
	// AfterOrders are the ids of groups whose orders the change reports. It is dropped if one is refused.
	AfterOrders []string

	kind   string
	object klog.ObjectRef
	write  func(context.Context) error
}

// Apply makes the write, and reports whether that worked. It logs a failure that the next loop would not mend.
func (c Change) Apply(ctx context.Context) bool {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	switch err := c.write(call); {
	case err == nil && c.Answer != "":
		klog.FromContext(ctx).Info("Answered a "+c.kind, "object", c.object, "answer", c.Answer)
		return true
	case err == nil:
		return true
	case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil:
		klog.FromContext(ctx).Error(err, "An object was not written", "kind", c.kind, "object", c.object)
	}
	return false
}

// StatusChange returns no change for a status that the object has already.
func (s *Store[Spec, Status]) StatusChange(o *Object[Spec, Status], status *Status) []Change {
	if equality.Semantic.DeepEqual(&o.Status, status) {
		return nil
	}
	return []Change{{kind: s.kind.Name, object: klog.KObj(o), write: func(ctx context.Context) error {
		written, err := s.write(ctx, o, status)
		if err == nil {
			s.put(decode[Spec, Status](written), false)
		}
		return err
	}}}
}

func (s *Store[Spec, Status]) write(ctx context.Context, o *Object[Spec, Status], status *Status) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(status)
	if err != nil {
		return nil, err
	}
	// Roles written for upstream may only patch a quota's status.
	if s.kind == apis.CapacityQuota {
		patch, _ := json.Marshal([]map[string]any{{"op": "add", "path": "/status", "value": fields}}) // plain JSON values
		return inServedVersion(s.client, s.kind, func(api dynamic.NamespaceableResourceInterface) (*unstructured.Unstructured, error) {
			return api.Patch(ctx, o.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
		})
	}
	raw := o.raw.DeepCopy()
	raw.Object["status"] = fields
	return s.client.Resource(s.kind.GroupVersionResource).Namespace(o.Namespace).UpdateStatus(ctx, raw, metav1.UpdateOptions{})
}

// Deletion removes the object, and no successor of the same name. There is none for an hour after a refusal.
func (s *Store[Spec, Status]) Deletion(o *Object[Spec, Status], now time.Time) []Change {
	if now.Before(s.deleteFrom) {
		return nil
	}
	return []Change{{kind: s.kind.Name, object: klog.KObj(o), write: func(ctx context.Context) error {
		if now.Before(s.deleteFrom) {
			return nil
		}
		api := s.client.Resource(s.kind.GroupVersionResource).Namespace(o.Namespace)
		err := api.Delete(ctx, o.Name, *metav1.NewPreconditionDeleteOptions(string(o.UID)))
		if err != nil && !apierrors.IsNotFound(err) {
			klog.FromContext(ctx).Info("Old "+s.kind.Name+"s are left for an hour", "cause", err.Error())
			s.deleteFrom = now.Add(time.Hour)
		}
		return nil
	}}}
}

// Conditions sets the conditions of one object at one moment.
type Conditions struct {
	List       *[]metav1.Condition
	Generation int64
	Now        time.Time
}

// Set keeps a condition's time unless its status changes.
func (c Conditions) Set(kind string, holds bool, reason, message string) {
	const longest = 4096
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(c.List, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: strings.ToValidUTF8(message[:min(len(message), longest)], ""),
		ObservedGeneration: c.Generation, LastTransitionTime: metav1.NewTime(c.Now.Truncate(time.Second)),
	})
}

// Report is what explain shows of an object.
type Report struct {
	Kind apis.Kind
	*metav1.ObjectMeta
	// State is what a request is counted as. It is empty for the other kinds.
	State      string
	Summary    string
	Conditions []metav1.Condition
}
