package plan

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

var (
	// podField matches the path of a container's image or resources, or of a request for GPUs.
	podField = regexp.MustCompile(`/(containers/[0-9]+|container)/(image|resources)$|/resources/(limits|requests)/[^/]*gpu[^/]*$`)
	// makesNoPods matches the kinds that only describe the pods of others.
	makesNoPods = regexp.MustCompile(`(Policy|Template|Runtime|Definition|Configuration|Config|Class)$`)
)

// refuseUnknownWorkload fails for a manifest that plainly asks for pods. To skip it would show a cluster that need not grow.
func refuseUnknownWorkload(raw rawObject) error {
	const maxDepth = 32
	if makesNoPods.MatchString(raw.Kind) {
		return nil
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(raw.data), lenientSyntax)
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil // the reader has checked the syntax, so this is the end
		}
		// Paths are costly to make, so only likely names get one.
		name := token.String()
		if likely := name == "image" || name == "resources" || strings.Contains(name, "gpu"); !likely || decoder.StackDepth() > maxDepth {
			continue
		}
		if path := decoder.StackPointer(); podField.MatchString(string(path)) {
			return fmt.Errorf("plan does not know what pods %s %.253q (%s) makes of its field %.253q; give it as a Deployment or a Job, "+
				"or leave it out", raw.Kind, metadataOf(raw).Name, raw.APIVersion, strings.Join(slices.Collect(path.Tokens()), "."))
		}
	}
}
