package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"
)

const customGroup = "autoscaling.x-k8s.io"

var customVersions = map[string]string{"ProvisioningRequest": "v1", "CapacityBuffer": "v1beta1", "CapacityQuota": "v1beta1"}

// Custom is a ProvisioningRequest, CapacityBuffer or CapacityQuota.
type Custom struct {
	c          *Cluster
	kind, name string
}

func (c *Cluster) customResources(kind string) dynamic.ResourceInterface {
	api := c.dynamic.Resource(schema.GroupVersionResource{
		Group: customGroup, Version: customVersions[kind], Resource: strings.ToLower(kind) + "s",
	})
	if kind == "CapacityQuota" {
		return api
	}
	return api.Namespace(Namespace)
}

// InstallCRD installs one of the chart's CRDs.
func (c *Cluster) InstallCRD(kind string) {
	c.t.Helper()
	manifest, err := os.ReadFile(filepath.Join(Chart, "crds", customGroup+"_"+strings.ToLower(kind)+"s.yaml"))
	must(c.t, err)
	_, err = createFromYAML(c.ctx, c.dynamic.Resource(schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	}), string(manifest))
	must(c.t, err)
	c.Eventually(time.Minute, kind+" is served", func() bool {
		_, err := c.customResources(kind).List(c.ctx, metav1.ListOptions{})
		return err == nil
	})
}

// TryCreate creates an object with this spec, given as YAML, or returns the server's complaint.
func (c *Cluster) TryCreate(kind, name, spec string) error {
	manifest := fmt.Sprintf("{apiVersion: %s/%s, kind: %s, metadata: {name: %s}, spec: %s}", customGroup,
		customVersions[kind], kind, name, spec)
	_, err := createFromYAML(c.ctx, c.customResources(kind), manifest)
	return err
}

// Create is TryCreate for a spec that the server must accept.
func (c *Cluster) Create(kind, name, spec string) Custom {
	c.t.Helper()
	must(c.t, c.TryCreate(kind, name, spec))
	return Custom{c, kind, name}
}

// AddPodTemplate creates the app's PodTemplate and claim template.
func (c *Cluster) AddPodTemplate(a App) {
	c.t.Helper()
	if a.Devices > 0 {
		c.AddClaimTemplate(a.Name, Claim(a.Devices))
	}
	_, err := c.Kube.CoreV1().PodTemplates(Namespace).Create(c.ctx,
		&corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Name: a.Name}, Template: a.template()}, metav1.CreateOptions{})
	must(c.t, err)
}

// Status returns the object's status as YAML.
func (o Custom) Status() string {
	o.c.t.Helper()
	object, err := o.c.customResources(o.kind).Get(o.c.ctx, o.name, metav1.GetOptions{})
	must(o.c.t, err)
	text, err := yaml.Marshal(object.Object["status"])
	must(o.c.t, err)
	return string(text)
}

// Condition returns a condition's status, reason and message, as in "True Accepted: …", or nothing.
func (o Custom) Condition(kind string) string {
	o.c.t.Helper()
	var status struct{ Conditions []metav1.Condition }
	must(o.c.t, yaml.Unmarshal([]byte(o.Status()), &status))
	if c := meta.FindStatusCondition(status.Conditions, kind); c != nil {
		return fmt.Sprintf("%s %s: %s", c.Status, c.Reason, c.Message)
	}
	return ""
}

// Await waits until the condition's text has this part.
func (o Custom) Await(kind, part string) {
	o.c.t.Helper()
	if !Poll(o.c.ctx, 90*time.Second, func() bool { return strings.Contains(o.Condition(kind), part) }) {
		o.c.t.Fatalf("%s of %s never had %q (targets: %v):\n%s", kind, o.name, part, o.c.histories(), o.Status())
	}
}
