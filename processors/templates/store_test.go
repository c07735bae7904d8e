package templates

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/internal/configmap"
)

func TestDecisionsTakeNoRoomFromTemplates(t *testing.T) {
	object := &corev1.ConfigMap{BinaryData: map[string][]byte{
		"other":                make([]byte, corev1.MaxSecretSize-statusHeadroom-1000),
		configmap.DecisionsKey: make([]byte, 64<<10),
	}}
	notes, err := place(object, document{Version: formatVersion, Groups: map[string]*learnedTemplate{"gpu": {}}})
	if err != nil || len(notes) > 0 {
		t.Errorf("the template was not stored: %v %q", err, notes)
	}
}
