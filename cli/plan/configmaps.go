package plan

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/core/access"
)

// gatherConfigMaps returns the autoscaler's namespace, and moves the manifests of its ConfigMaps there, as kubectl's -n
// would. Unless --namespace names another than the default, that is the namespace in which the dump has them.
func (c *Cluster) gatherConfigMaps(options config.Options) (namespace string, err error) {
	names := []string{options.Templates.OverrideConfigMap, access.PriorityConfigMap, options.Templates.ConfigMap, options.Status.ConfigMap}
	own := slices.DeleteFunc(c.entries("ConfigMap"), func(e *entry) bool { return !slices.Contains(names, e.Value.GetName()) })
	dumpedIn := sets.New[string]()
	for _, e := range own {
		if !e.written || e.replaced != nil {
			dumpedIn.Insert(e.Value.GetNamespace())
		}
	}
	namespace = options.Namespace
	if found := sets.List(dumpedIn); len(found) > 0 && !dumpedIn.Has(namespace) && namespace == config.Default().Namespace {
		if len(found) > 1 {
			return "", fmt.Errorf("the input has an autoscaler's ConfigMaps in each of %q; choose one with --namespace", found)
		}
		namespace = found[0]
	}
	for _, e := range own {
		if e.written && e.Value.GetNamespace() != namespace {
			c.note("ConfigMap %s is read as if it were in the autoscaler's namespace, %s.", keyOf(e.Value), namespace)
			delete(c.byKind["ConfigMap"], keyOf(e.Value))
			e.Value.SetNamespace(namespace)
			c.put(e)
		}
	}
	if c.find("ConfigMap", namespace, access.PriorityConfigMap) != nil && !access.UsesPriorities(options) {
		c.note("The input's priorities count only with --expander=priority.")
	}
	return namespace, nil
}
