package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/core/access"
	"k8s.io/autoscaler/cluster-autoscaler/internal/transport"
)

type clientSettings struct {
	kubeconfig, server string
	contentType        string
	qps                float64
	burst              int
	// local falls back on the user's own kubeconfig, as KWOK_PROVIDER_MODE=local asks.
	local, readOnly bool
}

// clients each have their own rate limit, so that a flood of events or evictions starves nothing else.
type clients struct {
	config                                        *rest.Config
	kube, housekeeping, events, election, watcher kubernetes.Interface
	informers                                     informers.SharedInformerFactory
	dynamic                                       dynamic.Interface
}

// requestTimeout keeps a connection that has gone silent from holding a loop or a drain for ever.
const requestTimeout = time.Minute

// startupBurst covers the permission checks and first lists, which would take seconds at the default burst.
const startupBurst = 150

func connect(ctx context.Context, s clientSettings, fence *fence) (*clients, error) {
	config, err := restConfig(s)
	if err != nil {
		return nil, err
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.Fenced(fence.check, transport.Kubernetes(next))
	})
	c := &clients{config: config}
	for target, adjust := range map[*kubernetes.Interface]func(*rest.Config){
		&c.kube:     func(c *rest.Config) { c.Timeout = requestTimeout },
		&c.events:   func(c *rest.Config) { c.Timeout = requestTimeout },
		&c.election: func(c *rest.Config) { c.Timeout = requestTimeout },
		&c.housekeeping: func(c *rest.Config) {
			c.Timeout = requestTimeout
			c.Burst = max(c.Burst, startupBurst)
		},
		&c.watcher: func(c *rest.Config) { c.Burst = max(c.Burst, startupBurst) },
	} {
		own := rest.CopyConfig(config)
		adjust(own)
		if *target, err = kubernetes.NewForConfig(own); err != nil {
			return nil, fmt.Errorf("building a client for %s: %w", config.Host, err)
		}
	}
	custom := rest.CopyConfig(config)
	custom.Burst = max(custom.Burst, startupBurst)
	if c.dynamic, err = dynamic.NewForConfig(custom); err != nil {
		return nil, fmt.Errorf("building a client for %s: %w", config.Host, err)
	}
	if s.readOnly {
		c.housekeeping = access.ByTrying(c.housekeeping)
	}
	c.informers = informers.NewSharedInformerFactoryWithOptions(c.watcher, 0, informers.WithTransform(dropManagedFields))

	const reachTimeout = 15 * time.Second
	probe, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	reply, err := c.housekeeping.Discovery().RESTClient().Get().AbsPath("/version").Do(probe).Raw()
	if err != nil {
		return nil, fmt.Errorf("cannot reach the API server at %s: %w", config.Host, err)
	}
	var info apiversion.Info
	_ = json.Unmarshal(reply, &info) // the version is only for the log
	klog.FromContext(ctx).Info("Connected", "server", config.Host, "kubernetes", info.GitVersion, "supported", "1.31 to 1.37")
	return c, nil
}

func restConfig(s clientSettings) (config *rest.Config, err error) {
	if s.kubeconfig != "" {
		if config, err = clientcmd.BuildConfigFromFlags("", s.kubeconfig); err != nil {
			return nil, fmt.Errorf("reading --kubeconfig: %w", err)
		}
	} else if s.server != "" {
		if config, err = configFromURL(s.server); err != nil {
			return nil, fmt.Errorf("--kubernetes: %w", err)
		}
	} else if s.local {
		rules := clientcmd.NewDefaultClientConfigLoadingRules()
		if config, err = clientcmd.BuildConfigFromKubeconfigGetter("", rules.Load); err != nil {
			return nil, fmt.Errorf("KWOK_PROVIDER_MODE=local: reading %s: %w", strings.Join(rules.GetLoadingPrecedence(), ", "), err)
		}
	} else if config, err = rest.InClusterConfig(); err != nil {
		return nil, fmt.Errorf("no --kubeconfig was given, and this is not a pod: %w", err)
	}
	config.ContentType = s.contentType
	config.QPS = float32(s.qps)
	config.Burst = s.burst
	if s.readOnly {
		config.Wrap(access.RefuseWrites)
	}
	return config, nil
}

func configFromURL(text string) (*rest.Config, error) {
	address, err := url.Parse(text)
	if err != nil {
		return nil, errors.New("it is not a URL") // the error would quote it, with any password
	}
	query := address.Query()
	inCluster, errInCluster := strconv.ParseBool(cmp.Or(query.Get("inClusterConfig"), "true"))
	useServiceAccount, errAccount := strconv.ParseBool(cmp.Or(query.Get("useServiceAccount"), "false"))
	if errInCluster != nil || errAccount != nil {
		return nil, errors.New("inClusterConfig and useServiceAccount must be true or false")
	}
	config := &rest.Config{}
	if inCluster {
		config, err = rest.InClusterConfig()
	} else if auth := query.Get("auth"); auth != "" {
		config, err = clientcmd.BuildConfigFromFlags("", auth)
	}
	if err != nil {
		return nil, err
	}
	if address.Scheme != "" && address.Host != "" {
		config.Host = address.Scheme + "://" + address.Host
	}
	if config.Host == "" {
		return nil, errors.New("it names no server")
	}
	if useServiceAccount {
		config.BearerToken = ""
		config.BearerTokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	}
	return config, nil
}

// dropManagedFields saves the memory of a field that nothing here reads.
func dropManagedFields(object any) (any, error) {
	if accessor, err := meta.Accessor(object); err == nil {
		accessor.SetManagedFields(nil)
	}
	return object, nil
}
