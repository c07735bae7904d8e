package hetzner

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	timeoutVariable = "HCLOUD_SERVER_CREATION_TIMEOUT"
	nodesForm       = "<server type>:<location>:<name>"

	maxConfigBytes   = 8 << 20
	maxUserDataBytes = 32 << 10
	// maxNameLength leaves room in a host name for a dash and 16 hex digits.
	maxNameLength = 63 - 17
)

// settings is the environment and --nodes. It names the project's resources, which are looked up later.
type settings struct {
	token, endpoint           string
	network, firewall, sshKey string
	// image serves where the cluster config has none for an architecture.
	image           string
	publicNet       hcloud.ServerCreatePublicNet
	creationTimeout time.Duration
	groups          []groupSettings
	warnings        []string
}

type groupSettings struct {
	kit.NodeSpec
	nodeConfig
	name, serverType, location string
}

// clusterConfig is the JSON of HCLOUD_CLUSTER_CONFIG.
type clusterConfig struct {
	ImagesForArch        images                `json:"imagesForArch"`
	DefaultSubnetIPRange string                `json:"defaultSubnetIPRange"`
	NodeConfigs          map[string]nodeConfig `json:"nodeConfigs"`
}

type nodeConfig struct {
	CloudInit      string            `json:"cloudInit"`
	Labels         map[string]string `json:"labels"`
	Taints         []corev1.Taint    `json:"taints"`
	ServerLabels   map[string]string `json:"serverLabels"`
	ImagesForArch  *images           `json:"imagesForArch"`
	SubnetIPRange  string            `json:"subnetIPRange"`
	PlacementGroup string            `json:"placementGroup"`
	Firewalls      []string          `json:"firewalls"`
}

type images struct {
	AMD64 string `json:"amd64"`
	ARM64 string `json:"arm64"`
}

func loadSettings(specs []string, getenv func(string) string) (*settings, error) {
	env := func(name string) string { return strings.TrimSpace(getenv(name)) }
	s := &settings{
		token: env("HCLOUD_TOKEN"), endpoint: cmp.Or(env("HCLOUD_ENDPOINT"), hcloud.Endpoint),
		network: env("HCLOUD_NETWORK"), firewall: env("HCLOUD_FIREWALL"), sshKey: env("HCLOUD_SSH_KEY"),
		image: cmp.Or(env("HCLOUD_IMAGE"), "ubuntu-20.04"), creationTimeout: 5 * time.Minute,
	}
	if s.token == "" {
		return nil, errors.New("HCLOUD_TOKEN is not set")
	}
	var err error
	if s.publicNet.EnableIPv4, err = strconv.ParseBool(cmp.Or(env("HCLOUD_PUBLIC_IPV4"), "true")); err != nil {
		return nil, fmt.Errorf("HCLOUD_PUBLIC_IPV4 must be true or false: %w", err)
	}
	if s.publicNet.EnableIPv6, err = strconv.ParseBool(cmp.Or(env("HCLOUD_PUBLIC_IPV6"), "true")); err != nil {
		return nil, fmt.Errorf("HCLOUD_PUBLIC_IPV6 must be true or false: %w", err)
	}
	if minutes, err := strconv.ParseUint(cmp.Or(env(timeoutVariable), "0"), 10, 16); err != nil {
		s.warnings = append(s.warnings, timeoutVariable+" is not a whole number of minutes, so 5 is used")
	} else if minutes > 0 {
		s.creationTimeout = time.Duration(minutes) * time.Minute
	}
	for _, spec := range specs {
		if err := s.addGroup(spec); err != nil {
			return nil, err
		}
	}
	for _, source := range []struct {
		variable string
		read     func(string) ([]byte, error)
		apply    func([]byte) error
	}{
		{"HCLOUD_CLUSTER_CONFIG", decodeBase64, s.applyClusterConfig},
		{"HCLOUD_CLUSTER_CONFIG_FILE", readFile, s.applyClusterConfig},
		{"HCLOUD_CLOUD_INIT", decodeBase64, s.applyCloudInit},
	} {
		if env(source.variable) == "" {
			continue
		}
		data, err := source.read(env(source.variable))
		if err == nil {
			data, err = toUTF8(data)
		}
		if err == nil {
			err = source.apply(data)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.variable, err)
		}
		return s, nil
	}
	return nil, errors.New("none of HCLOUD_CLUSTER_CONFIG, HCLOUD_CLUSTER_CONFIG_FILE and HCLOUD_CLOUD_INIT is set")
}

func (s *settings) addGroup(text string) error {
	spec, err := kit.ParseNodeSpec(text, nodesForm)
	if err != nil {
		return err
	}
	parts := strings.Split(spec.Rest, ":")
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	if len(parts) != 3 || slices.Contains(parts, "") {
		return fmt.Errorf("--nodes=%s: want <min>:<max>:%s", text, nodesForm)
	}
	g := groupSettings{NodeSpec: spec, serverType: strings.ToLower(parts[0]), location: strings.ToLower(parts[1]), name: parts[2]}
	if len(g.name) > maxNameLength || len(validation.IsDNS1123Subdomain(strings.ToLower(g.name))) > 0 {
		return fmt.Errorf("--nodes=%s: the name must be a host name of at most %d letters, digits, dashes and dots", text, maxNameLength)
	}
	if slices.ContainsFunc(s.groups, func(other groupSettings) bool { return other.name == g.name }) {
		return fmt.Errorf("--nodes=%s: another group has this name", text)
	}
	s.groups = append(s.groups, g)
	return nil
}

// decodeBase64 allows for the blanks that a folded YAML string has in place of line ends.
func decodeBase64(text string) ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
}

func readFile(path string) ([]byte, error) { return kit.ReadFile(path, maxConfigBytes) }

func toUTF8(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(text) {
		return nil, errors.New("is not text in UTF-8, or in UTF-16 with a byte order mark")
	}
	return text, nil
}

func (s *settings) applyCloudInit(text []byte) error {
	config := nodeConfig{CloudInit: string(text), ImagesForArch: &images{}}
	for i := range s.groups {
		s.groups[i].nodeConfig = config
	}
	return config.validate()
}

func (s *settings) applyClusterConfig(text []byte) error {
	var config clusterConfig
	if err := json.Unmarshal(text, &config); err != nil {
		return withLine(err, text)
	}
	strict := json.NewDecoder(bytes.NewReader(text))
	strict.DisallowUnknownFields()
	if err := strict.Decode(new(clusterConfig)); err != nil {
		s.warnings = append(s.warnings, "a key of the cluster config is ignored: "+err.Error())
	}
	for i, g := range s.groups {
		own, found := config.NodeConfigs[g.name]
		if !found {
			return fmt.Errorf("nodeConfigs has no entry for the group %q", g.name)
		}
		own.ImagesForArch = cmp.Or(own.ImagesForArch, &config.ImagesForArch)
		own.SubnetIPRange = strings.TrimSpace(cmp.Or(own.SubnetIPRange, config.DefaultSubnetIPRange))
		if s.network == "" {
			own.SubnetIPRange = ""
		}
		if err := own.validate(); err != nil {
			return fmt.Errorf("nodeConfigs.%s: %w", g.name, err)
		}
		s.groups[i].nodeConfig = own
	}
	return nil
}

func withLine(err error, text []byte) error {
	line := func(offset int64) int { return 1 + bytes.Count(text[:max(offset-1, 0)], []byte("\n")) }
	if fault, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not valid JSON: %w", line(fault.Offset), err)
	}
	if fault, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("line %d: %s cannot be a JSON %s", line(fault.Offset), cmp.Or(fault.Field, "the configuration"), fault.Value)
	}
	return err
}

func (c nodeConfig) validate() error {
	if len(c.CloudInit) > maxUserDataBytes {
		return fmt.Errorf("the user data has %d bytes, and Hetzner takes %d", len(c.CloudInit), maxUserDataBytes)
	}
	if _, _, err := net.ParseCIDR(c.SubnetIPRange); err != nil && c.SubnetIPRange != "" {
		return fmt.Errorf("the subnet range %q is not in CIDR notation", c.SubnetIPRange)
	}
	for i, taint := range c.Taints {
		if _, err := kit.AddTaint(nil, taint); err != nil || !isLabel(taint.Key, taint.Value) {
			return fmt.Errorf("taints[%d] is %q: %w", i, taint.ToString(), cmp.Or(err, errors.New("its key or value is not valid")))
		}
	}
	for key, value := range c.Labels {
		if !isLabel(key, value) {
			return fmt.Errorf("labels: no Node can have %q", key+"="+value)
		}
	}
	for key, value := range c.ServerLabels {
		if _, err := hcloud.ValidateResourceLabels(map[string]any{key: value}); err != nil {
			return fmt.Errorf("serverLabels: %w", err)
		}
	}
	return nil
}

func isLabel(key, value string) bool {
	return len(validation.IsQualifiedName(key)) == 0 && len(validation.IsValidLabelValue(value)) == 0
}
