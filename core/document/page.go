package document

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"
)

var (
	//go:embed page.html
	layout string
	//go:embed style.css
	style string

	page = template.Must(template.New("page").Parse(layout))
)

// Page is the frame around a document in a browser.
type Page struct {
	// Root leads from the page's own address to where its links start.
	Root string
	Menu []Cell
	// Banner is shown above the document.
	Banner   string
	Document Document
}

// Serve writes the page, which needs no other file. Its policy lets it use its own style sheet and form, and nothing else.
func (p Page) Serve(w http.ResponseWriter, code int) {
	sum := sha256.Sum256([]byte(style))
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; img-src data:; form-action 'self'; frame-ancestors 'none'; "+
		"style-src 'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+"'")
	w.WriteHeader(code)
	// A client that has gone needs no answer.
	_ = page.Execute(w, struct {
		Page
		Style    template.CSS
		Sections []Section
	}{p, template.CSS(style), p.Document.Sections()})
}

// IsProse reports whether the cell is too long to keep on one line.
func (c Cell) IsProse() bool { return c.Note != "" || len(c.Text) > 32 }

// HasColumn reports whether any row has something to show in its i-th cell.
func (s Section) HasColumn(i int) bool {
	return slices.ContainsFunc(s.Rows, func(row []Cell) bool { return i < len(row) && row[i] != Cell{} })
}

// Column returns the heading of a row's i-th cell, which a narrow screen shows beside it.
func (s Section) Column(i int) string {
	if i < len(s.Columns) {
		return s.Columns[i]
	}
	return ""
}

// Chart shows values that change in steps.
type Chart struct {
	// Top is the value at the upper edge. The lower edge is 0.
	Top   int
	Lines []Line
}

// Line is one value over time.
type Line struct {
	// Class is bound, area or main.
	Class string
	Steps []Step
}

// Step holds from At, which is between 0 and 1, until the next step or the right edge.
type Step struct {
	At    float64
	Value int
}

// Path draws a line in a box of 100 by 100.
func (c *Chart) Path(line Line) string {
	var path strings.Builder
	for i, step := range line.Steps {
		x, y := 100*step.At, 100-100*float64(step.Value)/float64(max(c.Top, 1))
		if i == 0 {
			fmt.Fprintf(&path, "M%.2f %.2f", x, y)
		} else {
			fmt.Fprintf(&path, "H%.2fV%.2f", x, y)
		}
	}
	if len(line.Steps) == 0 {
		return ""
	} else if line.Class == "area" {
		return fmt.Sprintf("%sH100V100H%.2fZ", &path, 100*line.Steps[0].At)
	}
	return path.String() + "H100"
}
