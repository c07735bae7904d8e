package script

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"text/template"
)

// templateScript is a Go template. Values go in unquoted, so only those that mean nothing to a shell are allowed.
type templateScript struct {
	template   *template.Template
	fields     fields
	usesTaints bool
}

type fields struct{ MasterIP, MasterPort, JoinToken, JoinHashFull, NodeLabels, NodeTaints string }

var inertValue = regexp.MustCompile(`^[A-Za-z0-9._:\[\]-]*$`)

// usesField reports whether an action names a field that matches the pattern.
func usesField(text, pattern string) bool {
	return regexp.MustCompile(`\{\{([^}]*[^\w}])?\.(` + pattern + `)\b[^}]*\}\}`).MatchString(text)
}

func parseTemplate(text string, variables map[string]string) (Script, error) {
	if !strings.HasPrefix(text, "#!") {
		return nil, errors.New("the script must begin with a shebang such as #!/bin/bash")
	}
	for _, join := range []struct{ field, variable string }{
		{"MasterIP", masterIP}, {"MasterPort", masterPort}, {"JoinToken", joinToken}, {"JoinHashFull", joinHashFull},
	} {
		if value := variables[join.variable]; value == "" && usesField(text, join.field) {
			return nil, fmt.Errorf("the script uses .%s, but %s is set neither in startupScriptEnv nor in the environment", join.field, join.variable)
		} else if !inertValue.MatchString(value) {
			return nil, fmt.Errorf("%s may hold only letters, digits and . _ : [ ] -", join.variable)
		}
	}
	parsed, err := template.New("script").Parse(text)
	if err != nil {
		return nil, err
	}
	s := &templateScript{template: parsed, usesTaints: usesField(text, "NodeTaints"), fields: fields{
		MasterIP: variables[masterIP], MasterPort: variables[masterPort], JoinToken: variables[joinToken], JoinHashFull: variables[joinHashFull],
	}}
	// An unknown field shows only in a branch that runs, so try both sides of a test for taints.
	for _, taints := range []string{"", "key:NoSchedule"} {
		if _, err := s.Render(Node{Labels: "key=value", Taints: taints}); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *templateScript) Render(node Node) (string, error) {
	values := s.fields
	values.NodeLabels, values.NodeTaints = node.Labels, node.Taints
	var text strings.Builder
	err := s.template.Execute(&text, values)
	if err != nil && values.JoinToken != "" {
		// Some of the template package's errors quote the value at fault.
		err = errors.New(strings.ReplaceAll(err.Error(), values.JoinToken, "[hidden]"))
	}
	return text.String(), err
}

func (s *templateScript) PassesProviderID() bool { return false }
func (s *templateScript) UsesTaints() bool       { return s.usesTaints }
