package buffers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	corev1defaults "k8s.io/kubernetes/pkg/apis/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/custom"
	apiv1 "k8s.io/autoscaler/cluster-autoscaler/internal/apis/v1"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis/v1beta1"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

const (
	resyncInterval = 5 * time.Minute
	// settleTime gathers a rollout's many events into one pass.
	settleTime = time.Second
)

// Sources are what a controller works with.
type Sources struct {
	Store     *Store
	Shapes    custom.Shapes
	Kube      kubernetes.Interface
	Dynamic   dynamic.Interface
	Informers informers.SharedInformerFactory
	// Admit passes templates through a dry-run pod creation.
	Admit bool
	// Quotas says whether ResourceQuotas may be read.
	Quotas bool
}

// Controller runs beside the loop, since a dry-run creation waits for webhooks.
type Controller struct {
	Sources
	mapper meta.ResettableRESTMapper
	queue  workqueue.TypedRateLimitingInterface[string]
}

// NewController requests its informers from the factory, which must be started afterwards.
func NewController(ctx context.Context, sources Sources) (*Controller, error) {
	c := &Controller{
		Sources: sources, mapper: restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(sources.Kube.Discovery())),
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](settleTime, resyncInterval)),
	}
	context.AfterFunc(ctx, c.queue.ShutDown)
	core, apps := c.Informers.Core().V1(), c.Informers.Apps().V1()
	watched := map[string]cache.SharedIndexInformer{
		"PodTemplate":           core.PodTemplates().Informer(),
		"ReplicationController": core.ReplicationControllers().Informer(),
		"Job":                   c.Informers.Batch().V1().Jobs().Informer(),
		"Deployment":            apps.Deployments().Informer(),
		"ReplicaSet":            apps.ReplicaSets().Informer(),
		"StatefulSet":           apps.StatefulSets().Informer(),
	}
	if c.Quotas {
		watched["ResourceQuota"] = core.ResourceQuotas().Informer()
	}
	var errs []error
	for kind, informer := range watched {
		changed := func(changed any) {
			name, _ := cache.DeletionHandlingObjectToName(changed) // every object has metadata
			if slices.ContainsFunc(c.Store.List(), func(o *object) bool {
				return o.Namespace == name.Namespace && reads(o, kind, name.Name)
			}) {
				c.Enqueue(name.Namespace)
			}
		}
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc: changed, DeleteFunc: changed, UpdateFunc: func(_, o any) { changed(o) },
		})
		errs = append(errs, err)
	}
	return c, errors.Join(errs...)
}

func reads(o *object, kind, name string) bool {
	switch ref := o.Spec.ScalableRef; kind {
	case "ResourceQuota":
		return true
	case "PodTemplate":
		return name == managedName(o) || o.Spec.PodTemplateRef != nil && name == o.Spec.PodTemplateRef.Name
	default:
		return ref != nil && ref.Kind == kind && ref.Name == name
	}
}

// Enqueue has a namespace's buffers reconciled.
func (c *Controller) Enqueue(namespace string) { c.queue.AddAfter(namespace, settleTime) }

// Run works until the context of NewController ends. The informers must have synced.
func (c *Controller) Run(ctx context.Context) {
	for {
		namespace, stopped := c.queue.Get()
		if stopped {
			return
		}
		if buffers, done := c.reconcile(ctx, namespace); !done {
			c.queue.AddRateLimited(namespace)
		} else if c.queue.Forget(namespace); buffers > 0 {
			c.queue.AddAfter(namespace, resyncInterval)
		}
		c.queue.Done(namespace)
	}
}

// reconcile resolves a namespace's buffers. Older buffers have first claim on its quotas.
func (c *Controller) reconcile(ctx context.Context, namespace string) (buffers int, done bool) {
	var quotas []*corev1.ResourceQuota
	if c.Quotas {
		lister := c.Informers.Core().V1().ResourceQuotas().Lister()
		quotas, _ = lister.ResourceQuotas(namespace).List(labels.Everything()) // a cache does not fail
	}
	room := newQuotaRoom(quotas)
	done = true
	for _, o := range c.Store.List() {
		strategy := o.Spec.ProvisioningStrategy
		if o.Namespace != namespace || o.DeletionTimestamp != nil {
			continue
		}
		status := o.Status.DeepCopy()
		conditions := custom.Conditions{List: &status.Conditions, Generation: o.Generation, Now: time.Now()}
		if strategy != "" && strategy != activeStrategy {
			// A buffer that was ours must not keep its room under another strategy.
			if status.ProvisioningStrategy == activeStrategy {
				status = &v1beta1.CapacityBufferStatus{ProvisioningStrategy: strategy}
			}
		} else if err := c.resolve(ctx, o, room, status, conditions); isPassing(err) &&
			meta.IsStatusConditionTrue(o.Status.Conditions, readyForProvisioning) {
			done = false // a webhook's or the server's bad minute must not cost the spare nodes
		} else if err != nil {
			conditions.Set(readyForProvisioning, false, "error", err.Error())
			status.Replicas = nil
			status.PodTemplateRef = nil
			status.PodTemplateGeneration = nil
			done = false
		}
		buffers++
		for _, change := range c.Store.StatusChange(o, status) {
			done = change.Apply(ctx) && done
		}
	}
	return buffers, done
}

func (c *Controller) resolve(
	ctx context.Context, o *object, room quotaRoom, status *v1beta1.CapacityBufferStatus, conditions custom.Conditions,
) (err error) {
	defer c.Shapes.Guard.Recover(o.Ref(), func() { err = contain.ErrPanic })
	status.ProvisioningStrategy = activeStrategy
	source, err := c.sourceOf(ctx, o)
	if err != nil {
		return err
	}
	shape, err := c.Shapes.Of(o.Namespace, &source.template)
	if err != nil {
		return err
	}
	requests := requestsOf(shape)
	wanted, err := count(o.Spec, source.replicas, requests)
	if err != nil {
		return err
	}
	template, err := c.store(ctx, o, shape.Pod)
	if err != nil {
		return fmt.Errorf("writing PodTemplate %s: %w", managedName(o), err)
	}
	replicas, tight := room.take(shape.Pod, requests, wanted)
	status.PodTemplateRef = &apiv1.Reference{Name: template.Name}
	status.PodTemplateGeneration = &template.Generation
	status.Replicas = new(int32(replicas))
	conditions.Set(readyForProvisioning, true, "AttributesSetSuccessfully", "Its template and replicas are known.")
	if !c.Quotas {
		conditions.Set(limitedByQuotas, false, "ResourceQuotasUnknown", "The autoscaler may not read ResourceQuotas, so none cuts it.")
		return nil
	}
	message := "No ResourceQuota cuts it."
	if len(tight) > 0 {
		message = fmt.Sprintf("ResourceQuota %s leaves room for %d of %d replicas.", strings.Join(tight, ", "), replicas, wanted)
	}
	conditions.Set(limitedByQuotas, len(tight) > 0, "ResourceQuotasAllocated", message)
	return nil
}

func managedName(o *object) string {
	const prefix, suffix = "capacitybuffer-", "-pod-template"
	cut := o.Name[:min(len(o.Name), validation.DNS1123SubdomainMaxLength-len(prefix)-len(suffix))]
	return prefix + strings.TrimRight(cut, ".") + suffix
}

// store keeps the PodTemplate that the buffer's status points to.
func (c *Controller) store(ctx context.Context, o *object, pod *corev1.Pod) (*corev1.PodTemplate, error) {
	wanted := &corev1.PodTemplate{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: managedName(o), OwnerReferences: []metav1.OwnerReference{
			{APIVersion: o.APIVersion, Kind: o.Kind, Name: o.Name, UID: o.UID, Controller: new(true)},
		}},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: storable(pod.Spec.DeepCopy())},
	}
	corev1defaults.SetObjectDefaults_PodTemplate(wanted)
	api := c.Kube.CoreV1().PodTemplates(o.Namespace)
	old, err := c.Shapes.PodTemplates.PodTemplates(o.Namespace).Get(wanted.Name)
	switch {
	case err != nil:
		return api.Create(ctx, wanted, metav1.CreateOptions{})
	case !metav1.IsControlledBy(old, o):
		return nil, errors.New("it exists, and is not this buffer's")
	case equality.Semantic.DeepEqual(old.Template, wanted.Template):
		return old, nil
	}
	changed := old.DeepCopy()
	changed.Template = wanted.Template
	return api.Update(ctx, changed, metav1.UpdateOptions{})
}

// storable drops the mounts of volumes that a shape leaves out, which validation would refuse.
func storable(spec *corev1.PodSpec) corev1.PodSpec {
	lacks := func(name string) bool {
		return !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return lacks(m.Name) })
			c.VolumeDevices = slices.DeleteFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return lacks(d.Name) })
		}
	}
	return *spec
}
