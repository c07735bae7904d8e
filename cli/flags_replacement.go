package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"k8s.io/autoscaler/cluster-autoscaler/config"
)

func addReplacementFlags(f *pflag.FlagSet, o *config.Options) {
	m, r := &o.Moves, &o.Repair
	f.BoolVar(&m.Enabled, "enable-node-replacement", false, "Move work to nodes of a preferred group, or to cheaper ones.")
	f.DurationVar(&m.MinAge, "node-replacement-min-age", m.MinAge, "Age that a node and its youngest pod must have before a move.")
	f.IntVar(&m.MaxAtOnce, "max-node-replacements", m.MaxAtOnce, "Most moves under way at once; 0 starts none.")
	f.StringVar(&m.Schedule, "node-replacement-schedule", "",
		"Cron expression for the minutes in which a move may start, as in 'CRON_TZ=Europe/Paris * 1-5 * * *'.")
	f.BoolVar(&r.Enabled, "enable-node-repair", false, "Replace nodes that have a failed GPU or another lasting fault.")
	f.DurationVar(&r.Delay, "node-repair-delay", r.Delay, "How long a GPU fault must last. Other faults must last three times as long.")
	f.Var(signalsValue{&r.Signals}, "node-repair-signal",
		"A further sign of a fault: condition:TYPE=STATUS, taint:KEY or device-taint:KEY, then optionally ,wait=5m and ,reasons=REGEXP.")
	f.StringSliceVar(&r.Ignored, "node-repair-ignore-signals", nil, "Names of built-in signals that are no fault here.")
	f.DurationVar(&r.DrainDeadline, "node-repair-drain-deadline", 0,
		"Time after which a repair evicts protected pods too, within their budgets. At 0 it waits for them.")
	f.BoolVar(&r.DeleteFirst, "node-repair-delete-first", false,
		"Drain and delete a broken node even if no other can be had beforehand, as in a full reservation.")
}

// signalsValue takes one signal for each use of the flag.
type signalsValue struct{ signals *[]config.Signal }

func (v signalsValue) Type() string { return "stringArray" }

func (v signalsValue) String() string {
	var names []string
	for _, signal := range *v.signals {
		names = append(names, string(signal.Kind)+":"+signal.Name)
	}
	return strings.Join(names, " ")
}

var signalSyntax = regexp.MustCompile(`^(condition|taint|device-taint):([^=,]+)(?:=([^,]*))?(?:, *wait=([^,]*))?(?:, *reasons=(.*))?$`)

func (v signalsValue) Set(text string) (err error) {
	match := signalSyntax.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil || strings.Contains(match[5], "wait=") {
		return errors.New("want condition:TYPE=STATUS, taint:KEY or device-taint:KEY, then optionally ,wait=DURATION and then ,reasons=REGEXP")
	}
	signal := config.Signal{Kind: config.SignalKind(match[1]), Name: match[2], Status: corev1.ConditionStatus(match[3])}
	wait, reasons := match[4], match[5]
	statuses := []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown}
	switch isCondition := signal.Kind == config.ConditionSignal; {
	case len(validation.IsQualifiedName(signal.Name)) > 0:
		return fmt.Errorf("%q is not the name of a condition or a taint", signal.Name)
	case isCondition && !slices.Contains(statuses, signal.Status):
		return errors.New("a condition needs =True, =False or =Unknown")
	case !isCondition && (signal.Status != "" || reasons != ""):
		return errors.New("a taint is named by its key alone")
	}
	if wait != "" {
		if signal.Wait, err = time.ParseDuration(wait); err != nil || signal.Wait <= 0 {
			return fmt.Errorf("wait=%s is not a duration above 0", wait)
		}
	}
	if reasons != "" {
		if signal.Reasons, err = regexp.Compile("^(?:" + reasons + ")$"); err != nil {
			return fmt.Errorf("reasons: %w", err)
		}
	}
	*v.signals = append(*v.signals, signal)
	return nil
}
