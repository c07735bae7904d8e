package explain

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
)

// Search has all that a text is part of the name of, and the decisions that mention it.
type Search struct {
	Matches   *List[Match]     `json:"matches"`
	Decisions *List[*Decision] `json:"decisions"`
}

// Match is one object that was found.
type Match struct {
	// Kind is the route that explains it.
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Summary string `json:"summary"`

	// id tells groups of one name apart.
	id string
}

func matches(text string, fields ...string) bool {
	text = strings.ToLower(strings.TrimSpace(text))
	return text == "" || slices.ContainsFunc(fields, func(field string) bool { return strings.Contains(strings.ToLower(field), text) })
}

func (v *view) search(query url.Values) document.Document {
	const rows = 20
	text := query.Get("name")
	// Only the matches of one page are described.
	var found []func() Match
	for _, g := range v.groups {
		if matches(text, g.name, g.id) {
			found = append(found, func() Match { return Match{"group", g.name, sentence(v.sizeOf(g).nodesText()), g.id} })
		}
	}
	for i := range v.nodes {
		if n := &v.nodes[i]; matches(text, n.Name) {
			found = append(found, func() Match { return Match{Kind: "node", Name: n.Name, Summary: v.describeNode(n).Summary} })
		}
	}
	for _, gang := range v.gangs {
		if matches(text, gangName(gang)) {
			found = append(found, func() Match { return Match{Kind: "gang", Name: gangName(gang), Summary: gang.Summary} })
		}
	}
	for _, r := range v.objects {
		if matches(text, qualifiedName(r)) {
			found = append(found, func() Match {
				return Match{Kind: strings.ToLower(r.Kind.Name), Name: qualifiedName(r), Summary: r.Summary}
			})
		}
	}
	pods, _ := v.Pods.List(labels.Everything()) // a cache does not fail
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !matches(text, nameOf(pod)) })
	slices.SortFunc(pods, comparePods)
	for _, pod := range pods {
		found = append(found, func() Match { return Match{Kind: "pod", Name: nameOf(pod), Summary: v.outlookOf(pod).summary} })
	}
	l := paginate(paging{"search", query, pageSize}, found, func(describe func() Match) Match { return describe() })
	l.title = strings.TrimSpace("Search: " + text)
	l.empty = "No group, node, gang or pod has that in its name."
	l.columns = []string{"Name", "Kind", "Outlook"}
	l.row = func(m Match) []document.Cell {
		return []document.Cell{{Text: m.Name, Link: link(m.Kind, cmp.Or(m.id, m.Name)).Link}, {Text: m.Kind}, {Text: m.Summary}}
	}
	return &Search{l, v.listDecisions(url.Values{"search": {text}}, rows)}
}

// Sections implements document.Document.
func (d *Search) Sections() []document.Section {
	return slices.Concat(d.Matches.Sections(), d.Decisions.Sections())
}
