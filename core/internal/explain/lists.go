package explain

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
)

const pageSize = 100

// List is one page of a longer list.
type List[T any] struct {
	Total int `json:"total"`
	Page  int `json:"page"`
	Pages int `json:"pages"`
	Items []T `json:"items"`

	title string
	tone  document.Tone
	// empty stands in for the rows, and links follow them.
	empty   string
	links   []document.Cell
	columns []string
	row     func(T) []document.Cell
	paging
}

// paging says which part of which list is wanted.
type paging struct {
	route string
	query url.Values
	size  int
}

// paginate describes only the items of the page that is asked for, or of the nearest one.
func paginate[S, T any](p paging, all []S, describe func(S) T) *List[T] {
	l := &List[T]{Total: len(all), Pages: max((len(all)+p.size-1)/p.size, 1), Items: []T{}, paging: p}
	asked, _ := strconv.Atoi(p.query.Get("page"))
	l.Page = min(max(asked, 1), l.Pages)
	for _, item := range all[(l.Page-1)*p.size : min(l.Page*p.size, len(all))] {
		l.Items = append(l.Items, describe(item))
	}
	return l
}

// Sections implements document.Document.
func (l *List[T]) Sections() []document.Section {
	section := document.Section{Title: l.title, Tone: l.tone, Columns: l.columns}
	for _, item := range l.Items {
		section.Rows = append(section.Rows, l.row(item))
	}
	offer := func(text string, page int) {
		query := url.Values{}
		maps.Copy(query, l.query)
		query.Set("page", strconv.Itoa(page))
		section.Links = append(section.Links, document.Cell{Text: text, Link: l.route + "?" + query.Encode()})
	}
	switch first := (l.Page-1)*l.size + 1; {
	case l.Total == 0:
		section.Lines = []string{cmp.Or(l.empty, "None.")}
	case l.Pages > 1:
		section.Title += fmt.Sprintf(" (%d to %d of %d)", first, first+len(l.Items)-1, l.Total)
	}
	if l.Page > 1 {
		offer("First", 1)
		offer("Previous", l.Page-1)
	}
	if l.Page < l.Pages && l.size < pageSize {
		offer("All", 1)
	} else if l.Page < l.Pages {
		offer("Next", l.Page+1)
		offer("Last", l.Pages)
	}
	section.Links = append(section.Links, l.links...)
	return []document.Section{section}
}

// unlessEmpty keeps the first screen to what there is to see.
func (l *List[T]) unlessEmpty() []document.Section {
	if l.Total == 0 {
		return nil
	}
	return l.Sections()
}

func (v *view) listGroups(query url.Values, size int) *List[GroupSize] {
	l := paginate(paging{"groups", query, size}, v.groups, v.sizeOf)
	l.title = "Groups"
	l.columns = []string{"Group", "Target", "Bounds", "Nodes", "Target, last hour", "GPUs in use", "Trouble"}
	l.row = func(g GroupSize) []document.Cell {
		return []document.Cell{
			groupLink(g.Name, g.ID), {Text: g.targetText()}, {Text: fmt.Sprintf("%d to %d", g.Min, g.Max)}, g.nodesCell(),
			g.historyCell(v.at), g.GPUs.cell(), {Text: g.Trouble},
		}
	}
	return l
}

func (v *view) listNodes(query url.Values, size int) *List[*Node] {
	onlyWaiting, name := query.Has("waiting"), query.Get("group")
	var nodes []*node
	for i := range v.nodes {
		n := &v.nodes[i]
		if (!onlyWaiting || n.isWaiting()) && (name == "" || n.group != nil && (n.group.id == name || n.group.name == name)) {
			nodes = append(nodes, n)
		}
	}
	l := paginate(paging{"nodes", query, size}, nodes, v.describeNode)
	l.title = "Nodes"
	l.columns = []string{"Node", "Group", "State", "Outlook"}
	if onlyWaiting {
		l.title = "Nodes that are starting, unready or short of devices"
		l.columns[3] = "Why"
	} else if g, err := v.findGroup(name); err == nil {
		l.title = "Nodes of group " + g.name
	}
	l.row = func(n *Node) []document.Cell {
		last := document.Cell{Text: n.Summary, Note: n.Trouble}
		if onlyWaiting && (n.Trouble != "" || len(n.Lacks) > 0) {
			last = document.Text(cmp.Or(n.Trouble, "It waits for "+strings.Join(n.Lacks, ", ")+"."))
		}
		return []document.Cell{link("node", n.Name), link("group", n.Group), stateCell(n.State), last}
	}
	return l
}

// key tells one reason for waiting from another, and is short enough for a link.
func (o *outlook) key() string { return digest.Of(o.summary) }

func (v *view) listPods(query url.Values, size int) *List[*Pod] {
	outlooks, key := v.unbound(), query.Get("reason")
	if key != "" {
		outlooks = slices.Concat(slices.DeleteFunc(byReason(outlooks), func(like []*outlook) bool { return like[0].key() != key })...)
	}
	l := paginate(paging{"pods", query, size}, outlooks, v.describePod)
	l.title = "Pending pods"
	l.links = []document.Cell{{Text: "By reason", Link: "reasons"}}
	if key != "" {
		l.title = "Pending pods with one reason"
		l.empty = "No pod waits for this reason any more."
	}
	l.columns = []string{"Pod", "State", "Node", "Reason"}
	l.row = func(p *Pod) []document.Cell {
		return []document.Cell{link("pod", p.Name), stateCell(p.State), link("node", p.Node), {Text: p.Summary}}
	}
	return l
}

// Reason counts the pending pods that wait for one reason.
type Reason struct {
	// Key selects them in the list of pods.
	Key     string `json:"key"`
	State   string `json:"state"`
	Summary string `json:"summary"`
	Pods    int    `json:"pods"`
	Example string `json:"example"`
}

// reasons has only the pods that the loop planned for.
func (v *view) reasons() [][]*outlook { return byReason(v.outlooks()) }

// byReason sorts pods by summary, the most common first.
func byReason(outlooks []*outlook) [][]*outlook {
	bySummary := map[string][]*outlook{}
	for _, o := range outlooks {
		bySummary[o.summary] = append(bySummary[o.summary], o)
	}
	return slices.SortedFunc(maps.Values(bySummary), func(a, b []*outlook) int {
		return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a[0].summary, b[0].summary))
	})
}

func (v *view) listReasons(query url.Values, size int) *List[Reason] {
	l := paginate(paging{"reasons", query, size}, byReason(v.unbound()), func(like []*outlook) Reason {
		return Reason{Key: like[0].key(), State: like[0].state, Summary: like[0].summary, Pods: len(like), Example: nameOf(like[0].pod)}
	})
	l.title = "Pending pods by reason"
	l.columns = []string{"Pods", "State", "Such as", "Reason"}
	l.row = func(r Reason) []document.Cell {
		return []document.Cell{
			{Text: count(r.Pods, "pod"), Link: "pods?reason=" + url.QueryEscape(r.Key)},
			stateCell(r.State),
			link("pod", r.Example),
			{Text: r.Summary},
		}
	}
	return l
}
