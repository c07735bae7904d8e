package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// note records, once, what was left out or assumed. Any goroutine may call it.
func (c *Cluster) note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if text := fmt.Sprintf(format, args...); !slices.Contains(c.notes, text) {
		c.notes = append(c.notes, text)
	}
}

func (c *Cluster) allNotes() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.notes)
}

func (c *Cluster) noteSkippedKinds() {
	var skipped []string
	for _, name := range slices.Sorted(maps.Keys(c.skipped)) {
		skipped = append(skipped, fmt.Sprint(c.skipped[name], " ", name))
	}
	if len(skipped) > 0 {
		c.note("Skipped, as kinds that a plan does not read: %s.", strings.Join(skipped, ", "))
	}
}

// noteGaps names what the input lacks, although its pods refer to it.
func (c *Cluster) noteGaps() {
	controllers := []string{"DaemonSet", "Job", "ReplicaSet", "ReplicationController", "StatefulSet"}
	effects := map[string]string{}
	for _, e := range c.byKind["Pod"] {
		pod := e.Value.(*corev1.Pod)
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && slices.Contains(controllers, owner.Kind) {
			// Volcano has a Job too.
			builtIn := !strings.Contains(owner.APIVersion, ".")
			if builtIn && c.find(owner.Kind, pod.Namespace, owner.Name) == nil && !podkind.Finished(pod) {
				effects[owner.Kind+"s of some pods"] = "those keep their nodes"
			}
		}
		if pod.Spec.NodeName != "" && c.find("Node", "", pod.Spec.NodeName) == nil && !podkind.Finished(pod) {
			effects["Nodes of some pods"] = "those take no room"
		}
		if len(pod.Spec.ResourceClaims) > 0 {
			for kind, plural := range map[string]string{"ResourceClaim": "ResourceClaims", "DeviceClass": "DeviceClasses"} {
				if len(c.byKind[kind]) == 0 {
					effects[plural] = "pods with claims fit nowhere"
				}
			}
		}
		if len(c.byKind["PersistentVolumeClaim"]) == 0 &&
			slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil }) {
			effects["PersistentVolumeClaims"] = "pods with such volumes fit nowhere"
		}
	}
	if effects["DaemonSets of some pods"] != "" {
		effects["DaemonSets of some pods"] += ", and new nodes seem roomier than they are"
	}
	if len(c.byKind["Node"]) == 0 {
		effects["Nodes"] = "all of a group's target counts as on its way"
	}
	for _, kinds := range slices.Sorted(maps.Keys(effects)) {
		c.note("The input lacks the %s, so %s.", kinds, effects[kinds])
	}
}

// noteSink makes notes on the plan of what the loop would log, such as a faulty NodePool or override.
type noteSink struct{ cluster *Cluster }

func (noteSink) Init(logr.RuntimeInfo)            {}
func (noteSink) Enabled(level int) bool           { return level == 0 }
func (s noteSink) WithValues(...any) logr.LogSink { return s }

// WithName drops the lines of the dry run and of libraries, which have named loggers.
func (noteSink) WithName(string) logr.LogSink { return noteSink{} }

// Info drops the lines about a gang, which has its row in the plan.
func (s noteSink) Info(_ int, message string, pairs ...any) {
	if len(pairs) == 0 || pairs[0] != "gang" {
		s.Error(nil, message, pairs...)
	}
}

func (s noteSink) Error(err error, message string, pairs ...any) {
	var details []string
	for pair := range slices.Chunk(pairs, 2) {
		details = append(details, fmt.Sprintf("%v: %v", pair[0], pair[len(pair)-1]))
	}
	if err != nil {
		details = append(details, err.Error())
	}
	if len(details) > 0 {
		message += " (" + strings.Join(details, "; ") + ")"
	}
	if s.cluster != nil {
		s.cluster.note("%s.", strings.TrimSuffix(message, "."))
	}
}
