package aws

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"k8s.io/klog/v2"
)

type bounds struct{ least, most int }

func (b bounds) clamp(size int) int { return min(max(size, b.least), b.most) }

// selection says which Auto Scaling groups are ours.
type selection struct {
	named map[string]bounds
	// tags must all be present. An empty value matches any.
	tags map[string]string
}

func parseSelection(logger klog.Logger, nodeSpecs, discoverySpecs []string) (selection, error) {
	s := selection{named: map[string]bounds{}, tags: map[string]string{}}
	for _, spec := range nodeSpecs {
		if err := s.addNamed(spec); err != nil {
			return s, fmt.Errorf("--nodes=%s: %w", spec, err)
		}
	}
	for _, spec := range discoverySpecs {
		if err := s.addTags(logger, spec); err != nil {
			return s, fmt.Errorf("--node-group-auto-discovery=%s: %w", spec, err)
		}
	}
	if len(discoverySpecs) > 1 {
		logger.Info("--node-group-auto-discovery is repeated: a group must carry the tags of all the flags, not of one")
	}
	if len(s.named)+len(s.tags) == 0 {
		logger.Info("Neither --nodes nor --node-group-auto-discovery is set, so no group is scaled")
	}
	return s, nil
}

func (s selection) addNamed(spec string) error {
	parts := strings.SplitN(spec, ":", 3)
	if len(parts) != 3 || parts[2] == "" {
		return errors.New("want <min>:<max>:<name>")
	}
	least, leastErr := strconv.Atoi(parts[0])
	most, mostErr := strconv.Atoi(parts[1])
	if leastErr != nil || mostErr != nil || least < 0 || most < least {
		return errors.New("want whole numbers with 0 <= min <= max")
	}
	s.named[parts[2]] = bounds{least, most}
	return nil
}

func (s selection) addTags(logger klog.Logger, spec string) error {
	terms, ok := strings.CutPrefix(spec, "asg:tag=")
	if !ok {
		return errors.New("want asg:tag=<key>[=<value>], with commas between tags")
	}
	for term := range strings.SplitSeq(terms, ",") {
		key, value, _ := strings.Cut(term, "=")
		if key == "" {
			return errors.New("a tag has no key")
		}
		if key != strings.TrimSpace(key) || value != strings.TrimSpace(value) {
			logger.Info("A term of --node-group-auto-discovery has spaces around it, which the tag must have too", "term", term)
		}
		s.tags[key] = value
	}
	return nil
}

func (s selection) filters() []types.Filter {
	var filters []types.Filter
	for _, key := range slices.Sorted(maps.Keys(s.tags)) {
		filter := types.Filter{Name: new("tag-key"), Values: []string{key}}
		if value := s.tags[key]; value != "" {
			filter = types.Filter{Name: new("tag:" + key), Values: []string{value}}
		}
		filters = append(filters, filter)
	}
	return filters
}
