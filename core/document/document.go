// Package document writes an answer for people or for scripts: as tables, as a web page, or as JSON or YAML.
// It imports no other layer.
package document

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"sigs.k8s.io/yaml"
)

// Document is an answer. Its exported fields are its JSON and YAML forms.
type Document interface {
	// Sections lays the answer out for people. The first section's title is the heading.
	Sections() []Section
}

// Section has any of its parts, which are shown in this order.
type Section struct {
	Title string
	Tone  Tone
	// Alert says what is wrong with the subject.
	Alert string
	Lines []string
	Facts []Fact
	// Columns, if given, head the Rows. They are shown only if there are any.
	Columns []string
	Rows    [][]Cell
	// Verbatim is for copying.
	Verbatim string
	// Links lead to the rest of a table.
	Links []Cell
}

// Fact is a named value. One without text is left out.
type Fact struct {
	Name string
	Cell
}

// Tone colours a verdict on the web page. The words must say it too.
type Tone string

// The tones.
const (
	Good     Tone = "good"
	Busy     Tone = "busy"
	Doubtful Tone = "doubtful"
	Bad      Tone = "bad"
)

// Cell is plain text. Only the web page shows the fields after Note.
type Cell struct {
	Text string
	// Note has sentences that add to the text.
	Note string
	Tone Tone
	// Link is relative to the page.
	Link  string
	Meter *Meter
	Chart *Chart
}

// Meter shows a part of a whole.
type Meter struct{ Value, Max float64 }

// Text returns a cell that is only text.
func Text(text string) Cell { return Cell{Text: text} }

// Number returns a cell that is only a number.
func Number(n int) Cell { return Cell{Text: strconv.Itoa(n)} }

// Format is a form of output other than the web page. It can be the value of a flag.
type Format string

// The formats.
const (
	Table Format = "table"
	JSON  Format = "json"
	YAML  Format = "yaml"
)

// Type names the value in a flag's help.
func (f *Format) Type() string { return "string" }

func (f *Format) String() string { return string(*f) }

// Set refuses an unknown format.
func (f *Format) Set(text string) error {
	switch format := Format(strings.ToLower(text)); format {
	case Table, JSON, YAML:
		*f = format
		return nil
	}
	return fmt.Errorf("there is no format %q; there are table, json and yaml", text)
}

// Write writes the document in this format.
func (f *Format) Write(w io.Writer, d Document) error {
	text, err := f.render(d)
	if err == nil {
		_, err = io.WriteString(w, Printable(text))
	}
	return err
}

func (f *Format) render(d Document) (string, error) {
	switch *f {
	case JSON:
		text, err := json.MarshalIndent(d, "", "  ")
		return string(text) + "\n", err
	case YAML:
		text, err := yaml.Marshal(d)
		return string(text), err
	}
	var blocks []string
	for _, section := range d.Sections() {
		blocks = append(blocks, section.text())
	}
	return strings.Join(blocks, "\n"), nil
}

// Printable keeps a cloud's message or a user's text from steering a terminal, or turning its lines around.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func (s Section) text() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	// Writing to memory does not fail.
	line := func(indent string, cells ...string) {
		for i := range cells {
			cells[i] = oneLine(cells[i])
		}
		_, _ = io.WriteString(table, strings.TrimRight(indent+strings.Join(cells, "\t"), "\t ")+"\n")
	}
	if s.Title != "" {
		line("", s.Title)
	}
	if s.Alert != "" {
		line("  ", s.Alert)
	}
	for _, sentence := range s.Lines {
		line("  ", sentence)
	}
	for _, fact := range s.Facts {
		if fact.Text != "" {
			line("  ", fact.Name+":", fact.Text)
		}
	}
	_ = table.Flush()
	for i, row := range s.Rows {
		if i == 0 && s.Columns != nil {
			line("  ", strings.Split(strings.ToUpper(strings.Join(s.Columns, "\t")), "\t")...)
		}
		cells := make([]string, len(row))
		for c, cell := range row {
			cells[c] = cmp.Or(cell.Text, "-")
			if cell.Note != "" {
				cells[c] = strings.TrimSuffix(cell.Text, ".") + ". " + cell.Note
			}
		}
		line("  ", cells...)
	}
	for verbatim := range strings.Lines(s.Verbatim) {
		line("  ", strings.TrimSuffix(verbatim, "\n"))
	}
	_ = table.Flush()
	return text.String()
}

// oneLine keeps a text from breaking its row.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
