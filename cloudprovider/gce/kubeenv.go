package gce

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const resourceLabelPrefix = "clusterautoscaler-nodetemplate-resources."

// hints is what the metadata item kube-env says about a group's nodes and about how to scale it.
type hints struct {
	os, distribution, arch string
	labels                 map[string]string
	taints                 []corev1.Taint
	reserved, extended     corev1.ResourceList
	thresholds             map[corev1.ResourceName]threshold
	localSSDs              int
	bootDiskBlocked        bool
	settings               settings
	// problems name the terms that were skipped. They quote no other key of kube-env, since those hold secrets.
	problems []error
}

// threshold is a hard eviction threshold of the kubelet, in one of its two forms.
type threshold struct {
	bytes int64
	share float64
}

// settings are a group's autoscaling_options.
type settings struct {
	options        kit.Options
	resizeRequests bool
	runDuration    time.Duration
	// orderErr names a malformed option that says how to order.
	orderErr error
}

var (
	lineNumber   = regexp.MustCompile(`line \d+`)
	reservedFlag = regexp.MustCompile(`--kube-reserved=\S+`)
	taintForm    = regexp.MustCompile(`^([^=:\s]+)(?:=([^:]*))?:(NoSchedule|PreferNoSchedule|NoExecute)$`)
)

// parseKubeEnv fails only if the text is not a YAML map.
func parseKubeEnv(text string) (*hints, error) {
	var env struct {
		Variables   string `json:"AUTOSCALER_ENV_VARS"`
		Labels      string `json:"NODE_LABELS"`
		Taints      string `json:"NODE_TAINTS"`
		KubeletArgs string `json:"KUBELET_TEST_ARGS"`
	}
	h := &hints{}
	if err := yaml.Unmarshal([]byte(text), &env); err != nil {
		// The library's message may quote a secret.
		err = fmt.Errorf("kube-env is not a YAML map of strings (%s); look for tabs, Markdown fences and no-break spaces",
			cmp.Or(lineNumber.FindString(err.Error()), "want KEY: value"))
		if strings.Contains(text, "autoscaling_options") {
			h.settings.options.Err = fmt.Errorf("no node is removed until this is corrected: %w", err)
		}
		return h, err
	}
	variables := h.pairs("AUTOSCALER_ENV_VARS", env.Variables, ";")
	list := func(name, fallback string) map[string]string {
		return h.pairs(name, cmp.Or(variables[name], fallback), ",")
	}
	h.os = cmp.Or(variables["os"], "linux")
	h.arch = h.oneOf("arch", variables["arch"], "amd64", "arm64")
	h.distribution = h.oneOf("os_distribution", strings.TrimSuffix(variables["os_distribution"], "_containerd"),
		"cos", "ubuntu", "windows_ltsc", "windows_sac")
	h.bootDiskBlocked = strings.EqualFold(variables["BLOCK_EPH_STORAGE_BOOT_DISK"], "true")
	h.labels = list("node_labels", env.Labels)
	h.addTaints(cmp.Or(variables["node_taints"], env.Taints))
	_, flagged, _ := strings.Cut(reservedFlag.FindString(env.KubeletArgs), "=")
	h.reserved = h.quantities(list("kube_reserved", unquote(flagged)))
	h.addThresholds(list("evictionHard", ""))
	extended := list("extended_resources", "")
	for key, value := range h.labels {
		if name, isResource := strings.CutPrefix(key, resourceLabelPrefix); isResource {
			extended[name] = value
		}
	}
	h.extended = h.quantities(extended)
	count, err := strconv.ParseUint(cmp.Or(variables["ephemeral_storage_local_ssd_count"], "0"), 10, 8)
	if err != nil {
		h.skip("ephemeral_storage_local_ssd_count is not a number of disks")
	} else {
		h.localSSDs = int(count)
	}
	h.addSettings(variables["autoscaling_options"])
	return h, nil
}

func (h *hints) skip(format string, args ...any) {
	h.problems = append(h.problems, fmt.Errorf(format, args...))
}

func unquote(text string) string { return strings.Trim(strings.TrimSpace(text), `"'`) }

func (h *hints) pairs(name, text, separator string) map[string]string {
	pairs := map[string]string{}
	for term := range strings.SplitSeq(text, separator) {
		key, value, paired := strings.Cut(term, "=")
		if key = strings.TrimSpace(key); paired && key != "" {
			pairs[key] = unquote(value)
		} else if paired || key != "" {
			h.skip("%q in %s is not <key>=<value>", term, name)
		}
	}
	return pairs
}

func (h *hints) oneOf(name, value string, known ...string) string {
	if value != "" && !slices.Contains(known, value) {
		h.skip("%s is %q, and none of %v", name, value, known)
		return ""
	}
	return value
}

func (h *hints) addTaints(text string) {
	for term := range strings.SplitSeq(text, ",") {
		term = strings.TrimSpace(term)
		if parts := taintForm.FindStringSubmatch(term); parts != nil {
			h.taints, _ = kit.AddTaint(h.taints, corev1.Taint{Key: parts[1], Value: parts[2], Effect: corev1.TaintEffect(parts[3])})
		} else if term != "" {
			h.skip("the taint %q is not <key>[=<value>]:<effect>", term)
		}
	}
}

func (h *hints) quantities(pairs map[string]string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, text := range pairs {
		if amount, valid := kit.ParseAmount(text); valid && name != "" {
			list[corev1.ResourceName(name)] = amount
		} else {
			h.skip("%s=%s is not a resource with a quantity of zero or more", name, text)
		}
	}
	return list
}

// addThresholds assumes the kubelet's defaults only beside a reserve, without which nothing is known of the kubelet.
func (h *hints) addThresholds(pairs map[string]string) {
	h.thresholds = map[corev1.ResourceName]threshold{}
	if len(h.reserved) > 0 {
		h.thresholds[corev1.ResourceMemory] = threshold{bytes: 100 * mib}
		h.thresholds[corev1.ResourceEphemeralStorage] = threshold{share: 0.1}
	}
	signals := map[string]corev1.ResourceName{
		"memory.available": corev1.ResourceMemory, "nodefs.available": corev1.ResourceEphemeralStorage,
	}
	for signal, name := range signals {
		number, isShare := strings.CutSuffix(pairs[signal], "%")
		switch amount, valid := kit.ParseAmount(number); {
		case pairs[signal] == "":
		case !valid || isShare && amount.CmpInt64(100) > 0:
			h.skip("%s=%s is neither a quantity nor a percentage", signal, pairs[signal])
		case isShare:
			h.thresholds[name] = threshold{share: amount.AsApproximateFloat64() / 100}
		default:
			h.thresholds[name] = threshold{bytes: amount.Value()}
		}
	}
}

func (h *hints) addSettings(text string) {
	skipped := len(h.problems)
	pairs := h.pairs("autoscaling_options", text, ",")
	s := &h.settings
	var unknown []string
	s.options, unknown = kit.ParseOptions("", pairs)
	if len(h.problems) > skipped {
		s.options.Err = fmt.Errorf("no node is removed until kube-env is corrected: %w", h.problems[skipped])
	}
	for _, key := range unknown {
		var err error
		switch strings.ToLower(key) {
		case "resizerequests":
			if s.resizeRequests, err = strconv.ParseBool(pairs[key]); err != nil {
				s.orderErr = fmt.Errorf("no node is ordered until %s is true or false", key)
			}
		case "resizerequestrunduration":
			s.runDuration, err = time.ParseDuration(pairs[key])
			if err != nil || s.runDuration < 10*time.Minute || s.runDuration > 168*time.Hour {
				s.orderErr = fmt.Errorf("no node is ordered until %s is a duration from 10m to 168h", key)
			}
		default:
			h.skip("there is no autoscaling option %s", key)
		}
	}
	h.problems = append(h.problems, s.options.Err, s.orderErr)
}
