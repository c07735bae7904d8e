package templates

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/internal/configmap"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
	"k8s.io/autoscaler/cluster-autoscaler/internal/events"
)

// Each format version has a key of its own, so that an older release never overwrites a newer one's data.
const (
	dataKey     = "templates.v1.json.gz"
	setAsideKey = "templates.unreadable"
)

var anyVersionKey = regexp.MustCompile(`^templates\.v\d+\.`)

const (
	// statusHeadroom holds the history of decisions, and lets the status and the checkpoints grow beside the templates.
	statusHeadroom = 256 << 10
	// recheckInterval is how soon stored data comes back after someone deletes or damages it, and a request to forget is seen.
	recheckInterval = 30 * time.Second
	retryInterval   = 5 * time.Second
)

// Store keeps learned templates in a binaryData key of a ConfigMap.
type Store struct {
	configMaps typedcorev1.ConfigMapInterface
	// names are the ConfigMaps to read. The first is the one written.
	names    []string
	recorder events.Recorder

	// saved digests the learned templates behind the data last written, and due is when to look again.
	saved   string
	written []byte
	due     time.Time
	// failing holds a write back until due, whatever has changed.
	failing bool
	// leftBehind is a ConfigMap whose learned templates go once the first one has them.
	leftBehind string
}

// NewStore writes to the first named ConfigMap, and reads the others if that one holds no templates.
// With no names, learned templates last only as long as the process.
func NewStore(configMaps typedcorev1.ConfigMapInterface, recorder events.Recorder, names ...string) *Store {
	return &Store{configMaps: configMaps, names: names, recorder: recorder}
}

func (s *Store) load(ctx context.Context) (document, error) {
	if len(s.names) == 0 {
		klog.FromContext(ctx).Info("No ConfigMap may be written, so learnt templates will be lost on restart")
	}
	for i, name := range s.names {
		object, err := s.configMaps.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return document{}, fmt.Errorf("reading learnt templates from ConfigMap %s: %w", name, err)
		}
		for _, key := range slices.Sorted(maps.Keys(object.BinaryData)) {
			if key != dataKey && anyVersionKey.MatchString(key) {
				s.recorder.Warn(ctx, "TemplateStoreUnreadable",
					"Key %s of ConfigMap %s was written by a newer release; it is left as it is", key, name)
			}
		}
		data, ok := object.BinaryData[dataKey]
		if !ok {
			continue
		}
		stored, err := decode(data)
		if err != nil {
			s.recorder.Warn(ctx, "TemplateStoreUnreadable",
				"Learnt templates in ConfigMap %s cannot be read, and will be learnt again: %v", name, err)
			continue
		}
		for _, id := range forgetRequests(object) {
			delete(stored.Groups, id)
		}
		if i > 0 {
			s.leftBehind = name
		}
		klog.FromContext(ctx).Info("Restored learnt templates", "configMap", name, "groups", len(stored.Groups))
		return stored, nil
	}
	return document{}, nil
}

// save returns the ids of the groups that it has left out on request.
func (s *Store) save(ctx context.Context, stored document, now time.Time) (forgotten []string) {
	if len(s.names) == 0 {
		return nil
	}
	version := digest.Of(stored)
	if (version == s.saved || s.failing) && now.Before(s.due) {
		return nil
	}
	var notes []string
	object, err := configmap.Edit(ctx, s.configMaps, s.names[0], func(object *corev1.ConfigMap) (err error) {
		forgotten = forgetRequests(object)
		delete(object.BinaryData, forgetKey)
		for _, id := range forgotten {
			delete(stored.Groups, id)
		}
		if version != s.saved || len(forgotten) > 0 || !bytes.Equal(object.BinaryData[dataKey], s.written) {
			notes, err = place(object, stored)
		}
		return err
	})
	s.failing = err != nil
	if s.failing {
		s.due = now.Add(retryInterval)
		s.recorder.Warn(ctx, "TemplateStoreFailed", "Learnt templates could not be stored in ConfigMap %s: %v", s.names[0], err)
		return nil
	}
	if version != s.saved {
		for _, note := range notes {
			s.recorder.Warn(ctx, "TemplateStoreIncomplete", "ConfigMap %s: %s", s.names[0], note)
		}
	}
	s.saved = version
	if len(forgotten) > 0 {
		klog.FromContext(ctx).Info("Forgot learnt templates on request", "groups", forgotten)
		s.saved = digest.Of(stored)
	}
	s.written = object.BinaryData[dataKey]
	s.due = now.Add(recheckInterval)
	if s.leftBehind != "" {
		// A copy that stays would come back, outdated, if the first ConfigMap were ever emptied.
		if _, err := configmap.Edit(ctx, s.configMaps, s.leftBehind, func(object *corev1.ConfigMap) error {
			delete(object.BinaryData, dataKey)
			delete(object.BinaryData, forgetKey)
			return nil
		}); err == nil {
			s.leftBehind = ""
		}
	}
	return forgotten
}

// place puts as much of the document into the ConfigMap as there is room for, and says what the operator should know.
func place(object *corev1.ConfigMap, stored document) (notes []string, err error) {
	old, present := object.BinaryData[dataKey]
	if !present && len(stored.Groups)+len(stored.Overrides) == 0 {
		return nil, nil
	}
	object.BinaryData = overlay(object.BinaryData)
	delete(object.BinaryData, dataKey)
	if _, err := decode(old); present && err != nil && !bytes.Equal(old, object.BinaryData[setAsideKey]) {
		object.BinaryData[setAsideKey] = old
		notes = append(notes, fmt.Sprintf("unreadable data was moved to key %s: %v", setAsideKey, err))
	}
	room := corev1.MaxSecretSize - statusHeadroom + len(object.BinaryData[configmap.DecisionsKey])
	for _, value := range object.Data {
		room -= len(value)
	}
	for _, value := range object.BinaryData {
		room -= len(value)
	}
	data, left := fit(stored, room)
	if len(data) > room {
		return nil, errors.New("its other keys leave no room; delete those that are not needed")
	}
	if len(left) > 0 {
		notes = append(notes, "it is too large for the templates of these groups, which will be learnt again after a restart: "+
			strings.Join(left, ", "))
	}
	object.BinaryData[dataKey] = data
	return notes, nil
}

// fit encodes the document within the room. Groups at zero have first claim, as they cannot be learned again.
func fit(stored document, room int) (data []byte, left []string) {
	if data, unpacked := encode(stored); len(data) <= room && unpacked <= configmap.MaxUnpackedSize {
		return data, nil
	}
	all := stored.Groups
	priority := func(id string) int {
		switch {
		case all[id].UnlistedSince != 0:
			return 2
		case all[id].EmptySince == 0:
			return 1
		}
		return 0
	}
	stored.Groups = map[string]*learnedTemplate{}
	data, unpacked := encode(stored)
	room -= len(data)
	byPriority := func(a, b string) int { return cmp.Or(cmp.Compare(priority(a), priority(b)), cmp.Compare(a, b)) }
	for _, id := range slices.SortedFunc(maps.Keys(all), byPriority) {
		// Learned templates compress better together than apart, so their sizes alone are a safe bound.
		alone, text := encode(document{Groups: map[string]*learnedTemplate{id: all[id]}})
		if len(alone) <= room && unpacked+text <= configmap.MaxUnpackedSize {
			stored.Groups[id] = all[id]
			room -= len(alone)
			unpacked += text
		} else {
			left = append(left, id)
		}
	}
	data, _ = encode(stored)
	return data, left
}
