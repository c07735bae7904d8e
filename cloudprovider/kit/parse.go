package kit

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// NodeSpec is a value of --nodes.
type NodeSpec struct {
	Min, Max int
	// Rest is what follows the bounds, and is never empty. It may contain colons.
	Rest string
}

// ParseNodeSpec reads <min>:<max>:<rest>. Its errors show the form of the rest, such as "<type>:<name>".
func ParseNodeSpec(spec, form string) (NodeSpec, error) {
	parts := strings.SplitN(spec, ":", 3)
	if len(parts) != 3 || strings.TrimSpace(parts[2]) == "" {
		return NodeSpec{}, fmt.Errorf("--nodes=%s: want <min>:<max>:%s", spec, form)
	}
	least, leastErr := strconv.Atoi(strings.TrimSpace(parts[0]))
	most, mostErr := strconv.Atoi(strings.TrimSpace(parts[1]))
	if leastErr != nil || mostErr != nil || least < 0 || most < least {
		return NodeSpec{}, fmt.Errorf("--nodes=%s: want whole numbers with 0 <= min <= max", spec)
	}
	return NodeSpec{Min: least, Max: most, Rest: strings.TrimSpace(parts[2])}, nil
}

// ReadFile reads a file of settings. Its errors leave out the path, which may be the settings themselves in the wrong variable.
func ReadFile(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(maxBytes)+1))
	if len(content) > maxBytes {
		return nil, fmt.Errorf("the file is larger than %d MiB", maxBytes>>20)
	}
	return content, err
}

var vastExponent = regexp.MustCompile(`[eE][-+]?\d{3}`)

// ParseAmount reads a quantity of zero or more. It refuses a vast exponent before it parses, since arithmetic on one takes minutes.
func ParseAmount(text string) (amount resource.Quantity, valid bool) {
	if vastExponent.MatchString(text) {
		return amount, false
	}
	amount, err := resource.ParseQuantity(text)
	return amount, err == nil && amount.Sign() >= 0 && amount.AsApproximateFloat64() < 1<<60
}

// AddTaint replaces any taint with the same key and effect. It returns the taints unchanged if the new one lacks either.
func AddTaint(taints []corev1.Taint, taint corev1.Taint) ([]corev1.Taint, error) {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	if taint.Key == "" || !slices.Contains(effects, taint.Effect) {
		return taints, fmt.Errorf("the taint %q with the effect %q needs a key and one of the effects %v", taint.Key, taint.Effect, effects)
	}
	return append(slices.DeleteFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }), taint), nil
}
