package explain

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
)

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// counted adds the verb that agrees with the count.
func counted(n int, noun, one, many string) string {
	if n == 1 {
		return count(n, noun) + " " + one
	}
	return count(n, noun) + " " + many
}

// some names the first few, so that a line stays readable.
func some(names []string) string { return someOf(names, len(names)) }

func someOf(names []string, total int) string {
	names = names[:min(len(names), 3)]
	if len(names) == total {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), total-len(names))
}

// sentence lets a clause or an error stand by itself.
func sentence(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	if size == 0 {
		return ""
	}
	return string(unicode.ToUpper(first)) + withPeriod(text[size:])
}

func withPeriod(text string) string { return strings.TrimRight(text, ". \n") + "." }

func clip(text string, bytes int) string {
	if len(text) <= bytes {
		return text
	}
	return strings.ToValidUTF8(text[:bytes], "") + "…"
}

func span(d time.Duration) string { return duration.HumanDuration(max(d, 0)) }

func isBytes(name corev1.ResourceName) bool {
	return name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage ||
		strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// amountText gives bytes in the largest unit that fits, to four digits.
func amountText(name corev1.ResourceName, amount resource.Quantity) string {
	if !isBytes(name) {
		return strconv.FormatFloat(math.Round(1000*amount.AsApproximateFloat64())/1000, 'f', -1, 64)
	}
	value, units := amount.AsApproximateFloat64(), []string{"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for value >= 1024 && len(units) > 1 {
		value /= 1024
		units = units[1:]
	}
	return fmt.Sprintf("%.4g %s", value, units[0])
}

func clock(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02 15:04:05 UTC")
}

func percent(share float64) string { return fmt.Sprintf("%.3g%%", 100*share) }

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func namesOf(pods []*corev1.Pod) (names []string) {
	for _, pod := range pods {
		names = append(names, nameOf(pod))
	}
	return names
}

func comparePods(a, b *corev1.Pod) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

// qualified puts a name without a namespace into the default one.
func qualified(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	return metav1.NamespaceDefault + "/" + name
}

// link leads to the explanation of an object, if there is a name.
func link(kind, name string) document.Cell {
	if name == "" {
		return document.Cell{}
	}
	return document.Cell{Text: name, Link: kind + "?" + url.Values{"name": {name}}.Encode()}
}

// groupLink goes by the id, since groups can share a name.
func groupLink(name, id string) document.Cell {
	return document.Cell{Text: name, Link: link("group", id).Link}
}

// podSections is empty without pods.
func podSections(title string, pods []string) []document.Section {
	if len(pods) == 0 {
		return nil
	}
	section := document.Section{Title: title, Columns: []string{"Pod"}}
	for _, pod := range pods {
		section.Rows = append(section.Rows, []document.Cell{link("pod", pod)})
	}
	return []document.Section{section}
}

func fact(name, text string) document.Fact {
	return document.Fact{Name: name, Cell: document.Text(text)}
}

var stateTones = map[string]document.Tone{
	"Refused": document.Bad, "Unready": document.Bad, "Degraded": document.Bad,
	"Waiting": document.Busy, "Starting": document.Busy, "Recovering": document.Busy, "BeingDeleted": document.Busy,
}

// stateCell colours the state of a pod or a node.
func stateCell(state string) document.Cell {
	return document.Cell{Text: state, Tone: stateTones[state]}
}
