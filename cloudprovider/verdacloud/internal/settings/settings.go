// Package settings reads and checks everything that configures the Verda provider: flags, environment and file.
// Of the autoscaler it imports only the contract, the kit, the field reader and its two siblings.
package settings

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/api"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/script"
)

const (
	defaultBaseURL = "https://api.verda.com/v1"
	maxFileSize    = 8 << 20
)

var baseURLForm = regexp.MustCompile(`(?i)^https?://[^/?#@\s]+(/[^?#\s]*)?$`)

// Settings is a configuration that has passed every check.
type Settings struct {
	// API has the values given to the script as its secrets, since any of them may be one.
	API api.Options
	// ClusterName may be empty.
	ClusterName string
	Images      []string
	SSHKeyIDs   []string
	Script      script.Script
	Groups      []*Group
	// Warnings name what was ignored or looks unintended.
	Warnings []string
}

// Load reads the configuration. Its errors name the source, the field and the cause.
func Load(opts cloudprovider.Options, getenv func(string) string) (*Settings, error) {
	// A value from a Secret often ends in a line break.
	env := func(name string) string { return strings.TrimSpace(getenv(name)) }
	s := &Settings{ClusterName: opts.ClusterName}
	if err := s.readEnvironment(env); err != nil {
		return nil, err
	}
	if len(opts.AutoDiscoverySpecs) > 0 {
		s.warn("--node-group-auto-discovery is ignored: groups come from --nodes")
	}
	var err error
	if s.Groups, err = parseGroups(opts.NodeGroupSpecs); err != nil {
		return nil, err
	}
	source, text, err := readSource(opts.CloudConfig, env)
	if err == nil {
		err = s.readFile(text, env)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return s, nil
}

func (s *Settings) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(s.Warnings, warning) {
		s.Warnings = append(s.Warnings, warning)
	}
}

func (s *Settings) readEnvironment(env func(string) string) error {
	s.API = api.Options{
		ClientID: env("VERDA_CLIENT_ID"), ClientSecret: env("VERDA_CLIENT_SECRET"),
		BaseURL: cmp.Or(strings.TrimRight(env("VERDA_BASE_URL"), "/"), defaultBaseURL),
		Debug:   strings.EqualFold(env("VERDA_DEBUG"), "true") || env("VERDA_DEBUG") == "1",
	}
	switch {
	case s.API.ClientID == "" || s.API.ClientSecret == "":
		return errors.New("VERDA_CLIENT_ID and VERDA_CLIENT_SECRET must both be set")
	case !baseURLForm.MatchString(s.API.BaseURL):
		return fmt.Errorf("VERDA_BASE_URL must be an address like %s, without a user or a query", defaultBaseURL)
	}
	return nil
}

func readSource(flag string, env func(string) string) (source string, text []byte, err error) {
	switch encoded, path := env("VERDA_CLUSTER_CONFIG"), env("VERDA_CLUSTER_CONFIG_FILE"); {
	case flag != "":
		text, err = kit.ReadFile(flag, maxFileSize)
		return "--cloud-config " + flag, text, err
	case encoded != "":
		text, err = decodeBase64(encoded)
		return "VERDA_CLUSTER_CONFIG", text, err
	case strings.HasPrefix(path, "{"):
		return "VERDA_CLUSTER_CONFIG_FILE", nil, errors.New("must be a path, and holds JSON")
	case path != "":
		text, err = kit.ReadFile(path, maxFileSize)
		return "VERDA_CLUSTER_CONFIG_FILE " + path, text, err
	}
	return "no configuration", nil, errors.New("give --cloud-config, VERDA_CLUSTER_CONFIG or VERDA_CLUSTER_CONFIG_FILE")
}

// decodeBase64 accepts wrapped lines and missing padding.
func decodeBase64(text string) ([]byte, error) {
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(text), ""), "="))
	if err != nil {
		return nil, fmt.Errorf("must be in base64: %w", err)
	}
	return data, nil
}
