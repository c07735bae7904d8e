package script

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// assignmentScript is a shell script whose variables are exported at the top and replaced where it assigns them.
// A shell parser finds the assignments, since only that can tell them from a here-document or a quoted text.
type assignmentScript struct {
	text      string
	variables map[string]string
	slots     []slot
}

// slot is the place of an assignment's value.
type slot struct {
	name       string
	start, end uint
}

var (
	shellShebang = regexp.MustCompile(`^#![^\n]*[/ ](ba|da|a|k|z)?sh\b`)
	restOfLine   = regexp.MustCompile(`^[ \t]*;?[ \t]*(#[^\n]*)?\n`)
	taintsUse    = regexp.MustCompile(`\$\{?TAINTS\b`)
)

func parseAssignments(text string, variables map[string]string) (Script, error) {
	text = strings.TrimSuffix(text, "\n") + "\n"
	if strings.HasPrefix(text, "#!") && !shellShebang.MatchString(text) {
		return nil, errors.New("the shebang names no shell; a script in another language must use the template style")
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return nil, fmt.Errorf("the script is not valid shell at %w", err)
	}
	s := &assignmentScript{text: text, variables: variables}
	syntax.Walk(file, func(node syntax.Node) bool {
		if statement, ok := node.(*syntax.Stmt); ok && s.addSlot(statement) {
			return false
		}
		_, inRedirect := node.(*syntax.Redirect)
		return !inRedirect
	})
	slices.SortFunc(s.slots, func(a, b slot) int { return int(a.start) - int(b.start) })
	return s, nil
}

// addSlot takes a statement that has its line to itself and only assigns one of the variables.
func (s *assignmentScript) addSlot(statement *syntax.Stmt) bool {
	assign := soleAssignment(statement)
	if assign == nil || assign.Name == nil || assign.Naked || assign.Append || assign.Index != nil || assign.Array != nil {
		return false
	}
	name := assign.Name.Value
	if _, given := s.variables[name]; !given && !IsReserved(name) {
		return false
	}
	found := slot{name: name, start: assign.Name.End().Offset() + 1}
	found.end = max(found.start, assign.End().Offset())
	before := s.text[:statement.Pos().Offset()]
	alone := strings.TrimSpace(before[strings.LastIndexByte(before, '\n')+1:]) == "" && restOfLine.MatchString(s.text[found.end:])
	if !alone || assign.Value != nil && refersTo(assign.Value, name) {
		return false
	}
	s.slots = append(s.slots, found)
	return true
}

func soleAssignment(statement *syntax.Stmt) *syntax.Assign {
	switch command := statement.Cmd.(type) {
	case *syntax.CallExpr:
		if len(command.Args) == 0 && len(command.Assigns) == 1 {
			return command.Assigns[0]
		}
	case *syntax.DeclClause:
		if command.Variant.Value == "export" && len(command.Args) == 1 {
			return command.Args[0]
		}
	}
	return nil
}

func refersTo(value *syntax.Word, name string) (refers bool) {
	syntax.Walk(value, func(node syntax.Node) bool {
		switch node.(type) {
		case *syntax.ParamExp, *syntax.ArithmExp:
			syntax.Walk(node, func(inner syntax.Node) bool {
				literal, ok := inner.(*syntax.Lit)
				refers = refers || ok && literal.Value == name
				return true
			})
		}
		return !refers
	})
	return refers
}

func (s *assignmentScript) Render(node Node) (string, error) {
	values := node.variables()
	for name, value := range s.variables {
		if !IsReserved(name) {
			values[name] = value
		}
	}
	shebang, from := "#!/bin/bash\n", uint(0)
	if strings.HasPrefix(s.text, "#!") {
		from = uint(strings.IndexByte(s.text, '\n') + 1)
		shebang = s.text[:from]
	}
	var text strings.Builder
	text.WriteString(shebang)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(&text, "export %s=%s\n", name, quote(values[name]))
	}
	for _, slot := range s.slots {
		text.WriteString(s.text[from:slot.start] + quote(values[slot.name]))
		from = slot.end
	}
	return text.String() + s.text[from:], nil
}

func quote(value string) string { return "'" + strings.ReplaceAll(value, "'", `'\''`) + "'" }

func (s *assignmentScript) PassesProviderID() bool { return true }
func (s *assignmentScript) UsesTaints() bool       { return taintsUse.MatchString(s.text) }
