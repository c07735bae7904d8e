package explain

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
)

// apiPrefix puts a route's answer into JSON, or into the format that the query names.
const apiPrefix = "/api/v1/"

// objects explain one thing by its name. A new kind needs only an entry here.
var objects = map[string]func(*view, string) (document.Document, error){
	"pod": (*view).explainPod, "node": (*view).explainNode, "group": (*view).explainGroup, "gang": (*view).explainGang,
	"decision":            (*view).explainDecision,
	"provisioningrequest": explainCustom(apis.ProvisioningRequest),
	"capacitybuffer":      explainCustom(apis.CapacityBuffer),
	"capacityquota":       explainCustom(apis.CapacityQuota),
}

var lists = map[string]func(*view, url.Values) document.Document{
	"status":       func(v *view, _ url.Values) document.Document { return v.overview() },
	"search":       (*view).search,
	"troubles":     paged((*view).listTroubles),
	"cost":         (*view).cost,
	"groups":       paged((*view).listGroups),
	"nodes":        paged((*view).listNodes),
	"pods":         paged((*view).listPods),
	"gangs":        paged((*view).listGangs),
	"reasons":      paged((*view).listReasons),
	"decisions":    paged((*view).listDecisions),
	"replacements": (*view).listReplacements,

	"provisioningrequests": listCustom(apis.ProvisioningRequest),
	"capacitybuffers":      listCustom(apis.CapacityBuffer),
	"capacityquotas":       listCustom(apis.CapacityQuota),
}

func paged[T any](list func(*view, url.Values, int) *List[T]) func(*view, url.Values) document.Document {
	return func(v *view, query url.Values) document.Document { return list(v, query, pageSize) }
}

func (v *view) menu() []document.Cell {
	menu := []document.Cell{
		{Text: "Status", Link: "./"}, {Text: "Groups", Link: "groups"}, {Text: "Nodes", Link: "nodes"},
		{Text: "Pending pods", Link: "pods"}, {Text: "Decisions", Link: "decisions"}, {Text: "Cost", Link: "cost"},
	}
	if r := v.replacements; len(r.underway)+len(r.survey.Proposals)+len(r.broken) > 0 {
		menu = append(menu, document.Cell{Text: "Moves and repairs", Link: "replacements"})
	}
	if len(v.gangs) > 0 {
		menu = append(menu, document.Cell{Text: "Gangs", Link: "gangs"})
	}
	for _, kind := range []apis.Kind{apis.ProvisioningRequest, apis.CapacityBuffer, apis.CapacityQuota} {
		if len(v.objectsOf(kind)) > 0 {
			menu = append(menu, document.Cell{Text: kind.Name + "s", Link: kind.Resource})
		}
	}
	return menu
}

// answer takes a kind in the singular or the plural, as kubectl does.
func (v *view) answer(route string, query url.Values) (document.Document, error) {
	if kind, short := shortNames[strings.TrimSuffix(route, "s")]; short {
		route = kind.Resource
	}
	singular, name := strings.TrimSuffix(route, "s"), strings.TrimSpace(query.Get("name"))
	list := lists[route]
	if list == nil {
		list = lists[route+"s"]
	}
	switch explain := objects[singular]; {
	case explain != nil && name != "":
		d, err := explain(v, name)
		if err == nil {
			return d, nil
		} else if gone := v.explainGone(singular, name); gone != nil {
			return gone, nil
		}
		return nil, err
	case list != nil && (name == "" || route == "search"):
		if err := v.checkGroup(query.Get("group")); err != nil {
			return nil, err
		}
		return list(v, query), nil
	case list != nil:
		return nil, errors.New(route + " takes no name")
	}
	return nil, fmt.Errorf("there is no kind %q; there are %s by name, and %s", route,
		strings.Join(slices.Sorted(maps.Keys(objects)), ", "), strings.Join(slices.Sorted(maps.Keys(lists)), ", "))
}

// checkGroup keeps a mistyped filter from reading as an empty list.
func (v *view) checkGroup(name string) error {
	if name == "" || slices.ContainsFunc(v.groups, func(g *group) bool { return g.name == name }) || v.explainGone("group", name) != nil {
		return nil
	}
	_, err := v.findGroup(name)
	return err
}

// ServeHTTP answers from the last published loop, and never waits for one.
func (b *Board) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := b.current.Load()
	if v == nil {
		Refuse(w, r, http.StatusServiceUnavailable, "The first loop has not ended yet.")
		return
	}
	route, isAPI := strings.CutPrefix(r.URL.Path, apiPrefix)
	route = cmp.Or(strings.TrimPrefix(route, "/"), "status")
	// The stored decisions are all that can be shown without a loop.
	if v.at.IsZero() && route != "decisions" && route != "decision" {
		Refuse(w, r, http.StatusServiceUnavailable, "No loop has succeeded yet: "+v.failure)
		return
	}
	query, format := r.URL.Query(), document.JSON
	if err := format.Set(cmp.Or(query.Get("format"), "json")); err != nil {
		Refuse(w, r, http.StatusBadRequest, err.Error())
		return
	}
	d, err := v.answer(route, query)
	// A client that has gone needs no answer, so errors in writing one are dropped.
	switch {
	case err != nil:
		v.refuse(w, r, http.StatusNotFound, err.Error())
	case !isAPI:
		v.page(r, d).Serve(w, http.StatusOK)
	default:
		if w.Header().Set("Content-Type", "text/plain; charset=utf-8"); format == document.JSON {
			w.Header().Set("Content-Type", "application/json")
		}
		if banner := v.banner(); banner != "" && format == document.Table {
			d = bannered{d, banner}
		}
		_ = format.Write(w, d)
	}
}

func (v *view) page(r *http.Request, d document.Document) document.Page {
	// Links are relative, so that the page also works below a proxy's path.
	root := strings.Repeat("../", max(strings.Count(r.URL.Path, "/")-1, 0))
	return document.Page{Root: root, Menu: v.menu(), Banner: v.banner(), Document: d}
}

// Refuse answers with an error: as plain text on the API's routes, and elsewhere as a page with a way back.
func Refuse(w http.ResponseWriter, r *http.Request, code int, message string) {
	(&view{Sources: &Sources{}}).refuse(w, r, code, message)
}

func (v *view) refuse(w http.ResponseWriter, r *http.Request, code int, message string) {
	if strings.HasPrefix(r.URL.Path, apiPrefix) {
		http.Error(w, message, code)
		return
	}
	section := document.Section{Title: http.StatusText(code), Tone: document.Doubtful, Lines: []string{sentence(message)}}
	if name := cmp.Or(r.URL.Query().Get("name"), r.URL.Query().Get("group")); name != "" && code == http.StatusNotFound {
		section.Links = []document.Cell{{Text: "Search for " + name, Link: link("search", name).Link}}
	}
	section.Links = append(section.Links, document.Cell{Text: "Back to the status", Link: "./"})
	v.page(r, errorPage{section}).Serve(w, code)
}

type errorPage []document.Section

func (p errorPage) Sections() []document.Section { return p }

func (v *view) banner() string {
	var notes []string
	if v.Options.DryRun {
		notes = append(notes, "Dry run: this autoscaler changes nothing.")
	}
	if v.failure != "" {
		notes = append(notes, "The latest loop failed, so this may be out of date: "+v.failure)
	} else if stall := v.stall(); stall != "" && !v.at.IsZero() {
		notes = append(notes, stall+", so this may be out of date.")
	}
	return strings.Join(notes, " ")
}

type bannered struct {
	document.Document
	banner string
}

func (b bannered) Sections() []document.Section {
	return append([]document.Section{{Title: b.banner}}, b.Document.Sections()...)
}
