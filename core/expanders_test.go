package core

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

func grown(pools ...*pool) string {
	var parts []string
	for _, p := range pools {
		if p.target > p.nodes {
			parts = append(parts, fmt.Sprint(p.name, "=", p.target))
		}
	}
	return strings.Join(parts, " ")
}

func TestPriorityExpander(t *testing.T) {
	const clean = "10:\n- .*\n50:\n- id-roomy\n"
	for name, c := range map[string]struct {
		key, text, want string
		event           []string
	}{
		"the highest priority wins": {text: clean, want: "roomy=1"},
		"CRLF and a BOM":            {text: "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"), want: "roomy=1"},
		"quoted numbers":            {text: `{"10": [".*"], "50": [roomy]}`, want: "roomy=1"},
		"a tie goes down the chain": {text: "10: [id-]", want: "snug=1"},
		"unmatched is dropped":      {text: "0: [roomy]", want: "roomy=1", event: []string{"PriorityConfigMapNotMatchedGroup", "id-snug"}},
		"below -1 never wins":       {text: "-2: [roomy]", want: "snug=1", event: []string{"PriorityConfigMapNoGroupMatched"}},
		"other letter case":         {text: "50: [ROOMY]", want: "snug=1", event: []string{"PriorityConfigMapNoGroupMatched"}},
		"another key": {
			key:   "Priorities",
			text:  clean,
			want:  "snug=1",
			event: []string{"PriorityConfigMapInvalid", "missing"},
		},
		"tabs":             {text: "50:\n\t- roomy", want: "snug=1", event: []string{"PriorityConfigMapInvalid", "tab"}},
		"a priority twice": {text: "5: [snug]\n5: [roomy]", want: "snug=1", event: []string{"PriorityConfigMapInvalid", "twice"}},
		"a leading zero":   {text: "010: [roomy]", want: "snug=1", event: []string{"PriorityConfigMapInvalid", "octal"}},
		"a bad pattern":    {text: "5: ['(']", want: "snug=1", event: []string{"PriorityConfigMapInvalid", "field 5[0]"}},
		"no ConfigMap":     {want: "snug=1"},
	} {
		t.Run(name, func(t *testing.T) {
			snug, roomy := fallback()
			scenario(t, func(w *world) {
				w.options.ScaleUp.Expanders = []string{"priority", "least-waste"}
				w.loop()
				if object := (&corev1.ConfigMap{Data: map[string]string{cmp.Or(c.key, "priorities"): c.text}}); c.text != "" {
					object.Namespace = w.options.Namespace
					object.Name = "cluster-autoscaler-priority-expander"
					w.put(object)
				}
				w.deploy("web", 1, "cpu=16")
				w.run(time.Minute)
				if got := grown(snug, roomy); got != c.want {
					w.t.Errorf("%s grew, want %s", got, c.want)
				}
				if c.event != nil {
					w.wantEvent(c.event[0], c.event[1:]...)
				} else {
					w.wantNoEvent("PriorityConfigMapInvalid")
				}
			}, snug, roomy)
		})
	}
}

func TestPrioritiesDecideWhichTeamGetsTheLastNodes(t *testing.T) {
	for _, first := range []string{"red", "blue"} {
		red, blue := &pool{name: "red", max: 5, size: cpuNode}, &pool{name: "blue", max: 5, size: cpuNode}
		scenario(t, func(w *world) {
			w.options.Limits.MaxNodes = 2
			w.prefer(map[string][]*pool{"red": {red, blue}, "blue": {blue, red}}[first]...)
			w.deploy("red", 2, "cpu=16", fixture.Selecting(poolLabel+"=red"))
			w.deploy("blue", 2, "cpu=16", fixture.Selecting(poolLabel+"=blue"))
			w.run(time.Minute)
			if got := grown(red, blue); got != first+"=2" {
				w.t.Errorf("%s grew, want %s=2", got, first)
			}
		}, red, blue)
	}
}

func TestPriceExpander(t *testing.T) {
	for want, pools := range map[string][]*pool{
		"cheap=1": {
			{name: "dear", size: cpuNode, price: 1},
			{name: "cheap", size: cpuNode, price: 0.9},
			{name: "unpriced", size: cpuNode},
		},
		"small=1":    {{name: "small", size: "cpu=2 memory=8Gi", price: 0.2}, {name: "large", size: cpuNode, price: 0.1}},
		"no-gpu=1":   {{name: "no-gpu", size: cpuNode, price: 5}, {name: "gpu", size: cpuNode, declares: eightGPUs, price: 1}},
		"unpriced=1": {{name: "unpriced", size: cpuNode}, {name: "wasteful", size: gpuNode, declares: eightGPUs}},
	} {
		scenario(t, func(w *world) {
			for _, p := range pools {
				p.max = 5
			}
			w.options.ScaleUp.Expanders = []string{"price"}
			w.deploy("web", 1, "cpu=1")
			w.run(time.Minute)
			if got := grown(pools...); got != want {
				w.t.Errorf("%q grew, want %q", got, want)
			}
		}, pools...)
	}
}

func TestBalancing(t *testing.T) {
	const zone = corev1.LabelTopologyZone
	for name, c := range map[string]struct {
		second  func(*pool)
		options func(*config.Balancing)
		pod     []fixture.PodOption
		shared  string
	}{
		"to the smallest":         {shared: "a=4 b=4"},
		"up to its maximum":       {second: func(p *pool) { p.max = 1 }, shared: "a=7 b=1"},
		"memory within the ratio": {second: func(p *pool) { p.size = "cpu=16 memory=64.5Gi" }, shared: "a=4 b=4"},
		"memory beyond it":        {second: func(p *pool) { p.size = "cpu=16 memory=66Gi" }},
		"another label":           {second: func(p *pool) { p.labels += " team=x" }},
		"another resource":        {second: func(p *pool) { p.declares = "example.com/fpga=1" }},
		"a pod that fits one":     {pod: []fixture.PodOption{fixture.Selecting(zone + "=a")}},
		"turned off":              {options: func(b *config.Balancing) { b.Enabled = false }},
		"by label alone": {
			second:  func(p *pool) { p.size = "cpu=17 memory=99Gi" },
			options: func(b *config.Balancing) { b.Labels = []string{"role"} },
			shared:  "a=4 b=4",
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := &pool{name: "a", max: 20, nodes: 2, size: cpuNode, labels: "role=web " + zone + "=a"}
			b := &pool{name: "b", max: 20, size: cpuNode, labels: "role=web " + zone + "=b"}
			if c.second != nil {
				c.second(b)
			}
			scenario(t, func(w *world) {
				balancing := &w.options.ScaleUp.Balancing
				balancing.Enabled = true
				balancing.IgnoredLabels = []string{poolLabel}
				if c.options != nil {
					c.options(balancing)
				}
				web := w.deploy("web", 8, "cpu=16", c.pod...)
				w.run(2 * stepTime)
				w.stop()
				w.run(3 * time.Minute)
				w.wantRunning(web, 8)
				if got := grown(a, b); got != c.shared && (c.shared != "" || got != "a=8" && got != "b=6") {
					w.t.Errorf("%s grew, want %s", got, cmp.Or(c.shared, "one of them"))
				}
			}, a, b)
		})
	}
}
