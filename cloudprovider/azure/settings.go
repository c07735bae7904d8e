package azure

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/time/rate"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const maxFileSize = 1 << 20

// settings are the cloud-config with the environment laid over it.
type settings struct {
	subscription, resourceGroup string
	cloud, endpoint             string
	identity                    identity
	userAgentSuffix             string

	setsLifetime, machinesLifetime, machinesJitter time.Duration
	readLimit, writeLimit                          *rate.Limiter
	forceDelete, extensionFailures, predictLabels  bool
}

func readSettings(path string) (settings, error) {
	file, err := readObject(path)
	if err != nil {
		return settings{}, fmt.Errorf("--cloud-config=%s: %w", path, err)
	}
	return file.settings()
}

func (f *source) settings() (settings, error) {
	s := settings{
		subscription:    f.text("subscriptionId", "ARM_SUBSCRIPTION_ID"),
		resourceGroup:   f.text("resourceGroup", "ARM_RESOURCE_GROUP"),
		cloud:           f.text("cloud", "ARM_CLOUD"),
		endpoint:        f.text("resourceManagerEndpoint"),
		identity:        f.identity(),
		userAgentSuffix: f.text("AZURE_CLUSTER_AUTOSCALER_USER_AGENT_SUFFIX"),
		setsLifetime: f.seconds(60, "vmssCacheTTLInSeconds", "vmssCacheTTL",
			"AZURE_VMSS_CACHE_TTL_IN_SECONDS", "AZURE_VMSS_CACHE_TTL"),
		machinesLifetime: f.seconds(300, "vmssVirtualMachinesCacheTTLInSeconds", "vmssVmsCacheTTL",
			"AZURE_VMSS_VMS_CACHE_TTL_IN_SECONDS", "AZURE_VMSS_VMS_CACHE_TTL"),
		machinesJitter:    f.seconds(0, "vmssVmsCacheJitter", "AZURE_VMSS_VMS_CACHE_JITTER"),
		forceDelete:       f.flag(false, "enableForceDelete", "AZURE_ENABLE_FORCE_DELETE"),
		extensionFailures: f.flag(false, "enableDetailedCSEMessage", "AZURE_ENABLE_DETAILED_CSE_MESSAGE"),
		predictLabels:     f.flag(true, "enableLabelPredictionsOnTemplate", "AZURE_ENABLE_LABEL_PREDICTIONS_ON_TEMPLATE"),
	}
	// One call reads all scale sets, so the period for those of Spot VMs applies to all.
	s.setsLifetime = min(s.setsLifetime, f.seconds(math.MaxInt32, "getVmssSizeRefreshPeriod", "AZURE_GET_VMSS_SIZE_REFRESH_PERIOD"))
	s.readLimit, s.writeLimit = f.rateLimits()

	if vmType := f.text("vmType", "ARM_VM_TYPE"); vmType != "" && !strings.EqualFold(vmType, "vmss") {
		f.fail(fmt.Errorf("vmType (ARM_VM_TYPE) is %q, but only vmss is supported", vmType))
	}
	if f.flag(false, "enableVMsAgentPool", "AZURE_ENABLE_VMS_AGENT_POOLS") {
		f.fail(errors.New("enableVMsAgentPool (AZURE_ENABLE_VMS_AGENT_POOLS) is not supported: only scale sets are"))
	}
	for _, name := range []string{
		"hostedSubscriptionID", "HOSTED_SUBSCRIPTION_ID", "hostedResourceGroup", "HOSTED_RESOURCE_GROUP",
		"hostedResourceProxyURL", "HOSTED_RESOURCE_PROXY_URL", "armBaseURLForAPClient", "ARM_BASE_URL_FOR_AP_CLIENT",
	} {
		if f.text(name) != "" {
			f.fail(fmt.Errorf("%s is not supported: it is for the autoscaler that AKS itself runs", name))
		}
	}
	if s.resourceGroup == "" {
		f.fail(errors.New("set resourceGroup in the --cloud-config file, or ARM_RESOURCE_GROUP"))
	}
	return s, f.err
}

func (f *source) rateLimits() (read, write *rate.Limiter) {
	if !f.flag(false, "cloudProviderRateLimit", "CLOUD_PROVIDER_RATE_LIMIT") {
		return rate.NewLimiter(rate.Inf, 0), rate.NewLimiter(rate.Inf, 0)
	}
	qps := f.number(1, "cloudProviderRateLimitQPS", "RATE_LIMIT_READ_QPS")
	burst := f.number(5, "cloudProviderRateLimitBucket", "RATE_LIMIT_READ_BUCKETS")
	writeQPS := f.number(qps, "cloudProviderRateLimitQPSWrite", "RATE_LIMIT_WRITE_QPS")
	writeBurst := f.number(burst, "cloudProviderRateLimitBucketWrite", "RATE_LIMIT_WRITE_BUCKETS")
	return rate.NewLimiter(rate.Limit(qps), int(math.Ceil(burst))), rate.NewLimiter(rate.Limit(writeQPS), int(math.Ceil(writeBurst)))
}

// source is a JSON object with its keys in lower case. It keeps the first error, so that a reader need check only once.
type source struct {
	values map[string]json.RawMessage
	err    error
}

func readObject(path string) (*source, error) {
	if path == "" {
		return &source{}, nil
	}
	content, err := kit.ReadFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	return parseObject(content)
}

// parseObject quotes nothing of a malformed file, which may hold a secret.
func parseObject(content []byte) (*source, error) {
	content, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil {
		return nil, err
	} else if len(bytes.TrimSpace(content)) == 0 {
		return nil, errors.New("the file is empty")
	}
	var values map[string]json.RawMessage
	err = json.Unmarshal(content, &values)
	if syntax, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		return nil, fmt.Errorf("line %d is not JSON; look for a comment, a stray or missing comma, a curly quote, a no-break space "+
			"or a Markdown fence", 1+bytes.Count(content[:max(syntax.Offset-1, 0)], []byte("\n")))
	} else if err != nil {
		return nil, errors.New("the file must hold one JSON object")
	}
	f := &source{values: map[string]json.RawMessage{}}
	for key, value := range values {
		key = strings.ToLower(strings.TrimSpace(key))
		if other, twice := f.values[key]; twice && !bytes.Equal(other, value) {
			return nil, fmt.Errorf("%s is given twice", key)
		}
		f.values[key] = value
	}
	return f, nil
}

func (f *source) fail(err error) { f.err = cmp.Or(f.err, err) }

// find returns the last of the names that is not blank. A name in capitals is a variable, and any other a key of the file.
func (f *source) find(names []string) (name, text string) {
	for _, name := range slices.Backward(names) {
		raw := f.values[strings.ToLower(name)]
		switch {
		case name == strings.ToUpper(name):
			text = os.Getenv(name)
		case raw == nil || json.Unmarshal(raw, &text) == nil:
		case raw[0] == '{' || raw[0] == '[':
			f.fail(fmt.Errorf("%s must be a single value", name))
		default:
			text = string(raw)
		}
		text = strings.TrimSpace(text)
		if text != "" {
			return name, text
		}
	}
	return "", ""
}

func (f *source) text(names ...string) string {
	_, text := f.find(names)
	return text
}

func (f *source) flag(standard bool, names ...string) bool {
	name, text := f.find(names)
	on, err := strconv.ParseBool(cmp.Or(text, strconv.FormatBool(standard)))
	if err != nil {
		f.fail(fmt.Errorf("%s is %q, not true or false", name, text))
	}
	return on
}

// number takes zero for the default, as the cloud controller does with the same file.
func (f *source) number(standard float64, names ...string) float64 {
	name, text := f.find(names)
	if n, err := strconv.ParseFloat(cmp.Or(text, "0"), 64); err == nil && n >= 0 && n <= math.MaxInt32 {
		return cmp.Or(n, standard)
	}
	f.fail(fmt.Errorf("%s is %q, not a number from 0 to %d", name, text, math.MaxInt32))
	return standard
}

func (f *source) seconds(standard float64, names ...string) time.Duration {
	return time.Duration(f.number(standard, names...) * float64(time.Second))
}
