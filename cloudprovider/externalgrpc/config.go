package externalgrpc

import (
	"net"
	"net/url"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/internal/yamlfield"
)

const defaultTimeout = 5 * time.Second

// settings is the content of --cloud-config.
type settings struct {
	// target is the address in gRPC's syntax, and host the name that the server's certificate must have.
	target, host      string
	cert, key, cacert string
	timeout           time.Duration
	concurrency       int
}

func readSettings(logger klog.Logger, path string) (settings, error) {
	text, err := kit.ReadFile(path, 1<<20)
	if err != nil {
		return settings{}, err
	}
	root, err := yamlfield.Parse(string(text))
	if err != nil {
		return settings{}, err
	}
	fields, unknown := root.Known("address", "cert", "key", "cacert", "grpc_timeout", "max_concurrent_calls")
	for _, key := range unknown {
		logger.Error(nil, "Ignoring an unknown key of --cloud-config", "key", key)
	}
	s := settings{timeout: readTimeout(fields["grpc_timeout"]), concurrency: 1}
	s.target, s.host = readAddress(fields["address"])
	if field := fields["max_concurrent_calls"]; field.Text() != "" {
		s.concurrency = int(field.Int(1, 1000))
	}
	s.cert, s.key, s.cacert = readPath(fields["cert"]), readPath(fields["key"]), readPath(fields["cacert"])
	for _, name := range []string{"cert", "key", "cacert"} {
		if fields[name].Text() == "" && s.cert+s.key+s.cacert != "" {
			fields[name].Fail("is required, since TLS needs cert, key and cacert; leave out all three for plaintext")
		}
	}
	return s, root.Err()
}

func readAddress(field yamlfield.Field) (target, host string) {
	address := field.Required()
	host, port, err := net.SplitHostPort(address)
	if err == nil && (host == "unix" || host == "unix-abstract") && port != "" {
		return address, host
	}
	if number, _ := net.LookupPort("tcp", port); err != nil || number == 0 {
		field.Fail("%q is not host:port, [IPv6]:port or unix:///path", address)
	}
	host, _, _ = strings.Cut(host, "%")
	// With passthrough the name is looked up at each dial, whereas gRPC's own resolver would remember it.
	return (&url.URL{Scheme: "passthrough", Path: "/" + address}).String(), host
}

// readPath keeps a pasted key out of the error about a file of that name.
func readPath(field yamlfield.Field) string {
	const pemStart, pemStartInBase64 = "-----BEGIN", "LS0tLS1CRUdJT"
	path := field.Text()
	if strings.Contains(path, pemStart) || strings.HasPrefix(path, pemStartInBase64) {
		field.Fail("must be the path of a PEM file, not its content")
	}
	return path
}

func readTimeout(field yamlfield.Field) time.Duration {
	if field.Text() == "" {
		return defaultTimeout
	}
	timeout, err := time.ParseDuration(strings.ToLower(field.Text()))
	if err != nil || timeout <= 0 {
		field.Fail("%q is not a positive duration with a unit, such as 5s", field.Text())
	}
	return timeout
}
