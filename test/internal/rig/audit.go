package rig

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
)

// auditPolicy records every request of the autoscaler's user or of a service account, such as the chart's, as it arrives.
const auditPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted", "ResponseComplete"],
"rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}, {"level": "Metadata", "users": ["` + autoscalerUser + `"]}]}`

type auditEvent struct {
	Verb, RequestURI string
	User             struct{ Username string }
}

func (c *Cluster) auditEvents() (events []auditEvent) {
	c.t.Helper()
	text, err := os.ReadFile(c.auditLog)
	must(c.t, err)
	for line := range strings.Lines(string(text)) {
		if !strings.HasSuffix(line, "\n") {
			break // it is being written
		}
		var event auditEvent
		must(c.t, json.Unmarshal([]byte(line), &event))
		events = append(events, event)
	}
	return events
}

// Audit returns the URIs that service accounts have asked the API server for, allowed or not, by verb.
func (c *Cluster) Audit() map[string][]string {
	c.t.Helper()
	requests := map[string][]string{}
	for _, event := range c.auditEvents() {
		if event.User.Username != autoscalerUser {
			requests[event.Verb] = append(requests[event.Verb], event.RequestURI)
		}
	}
	return requests
}

// Writes returns, in order, all that has been sent with AutoscalerKubeconfig and is no read.
func (c *Cluster) Writes() (requests []string) {
	c.t.Helper()
	for _, event := range c.auditEvents() {
		if event.User.Username == autoscalerUser && !slices.Contains([]string{"get", "list", "watch"}, event.Verb) {
			requests = append(requests, event.Verb+" "+event.RequestURI)
		}
	}
	return requests
}
