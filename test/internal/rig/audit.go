package rig

import (
	"encoding/json"
	"os"
	"strings"
)

// auditPolicy records every request of a service account's, such as the chart's, as it arrives.
const auditPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted", "ResponseComplete"],
"rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]}`

// Audit returns the URIs that service accounts have asked the API server for, allowed or not, by verb.
func (c *Cluster) Audit() map[string][]string {
	c.t.Helper()
	text, err := os.ReadFile(c.auditLog)
	must(c.t, err)
	requests := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		if !strings.HasSuffix(line, "\n") {
			break // it is being written
		}
		var event struct{ Verb, RequestURI string }
		must(c.t, json.Unmarshal([]byte(line), &event))
		requests[event.Verb] = append(requests[event.Verb], event.RequestURI)
	}
	return requests
}
