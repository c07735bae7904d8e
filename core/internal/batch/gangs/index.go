package gangs

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

const indexName = "gang"

// Index finds a gang's live pods and its minimum. It may be used from any goroutine.
type Index struct {
	pods      cache.Indexer
	podGroups *PodGroups
}

// NewIndex must precede the start of the pods' informer.
func NewIndex(pods cache.SharedIndexInformer, podGroups *PodGroups) (*Index, error) {
	return &Index{pods.GetIndexer(), podGroups}, pods.AddIndexers(cache.Indexers{indexName: func(object any) ([]string, error) {
		pod := object.(*corev1.Pod)
		if podkind.Finished(pod) || pod.DeletionTimestamp != nil {
			return nil, nil
		}
		var keys []string
		for _, link := range LinksOf(pod) {
			keys = append(keys, indexKey(pod.Namespace, link), string(link.Source))
		}
		return keys, nil
	}})
}

func indexKey(namespace string, link Link) string { return namespace + "/" + link.String() }

// GangOf returns a gang that the loss of this pod would break. Where no minimum is known, two live pods are a gang.
func (x *Index) GangOf(pod *corev1.Pod) (Link, bool) {
	for _, link := range LinksOf(pod) {
		minimum := x.minimum(pod.Namespace, link)
		if link.Source == Request || link.Source == JobSet || minimum > 1 || minimum == 0 && x.live(pod.Namespace, link) > 1 {
			return link, true
		}
	}
	return Link{}, false
}

// TopologyKeys returns the node labels in which the pod's place must agree with that of its fellow members.
func (x *Index) TopologyKeys(pod *corev1.Pod) (keys []string) {
	for _, link := range LinksOf(pod) {
		if object := x.podGroups.get(link.Source, pod.Namespace, link.Name); object != nil && object.Err == nil {
			keys = append(keys, rolesOf(&object.Spec).topologyKeys(roleOf(link.Source, pod))...)
		}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" })
}

// topologyKeys has one for each role on the way to the named one, and is nil if that is not within this one.
func (r role) topologyKeys(name string) []string {
	for _, inner := range r.inner {
		if keys := inner.topologyKeys(name); keys != nil {
			return append(keys, r.topologyKey)
		}
	}
	if r.name == name || r.name == "" {
		return []string{r.topologyKey}
	}
	return nil
}

// minimum is 0 if it is not known.
func (x *Index) minimum(namespace string, link Link) int {
	if object := x.podGroups.get(link.Source, namespace, link.Name); object != nil && object.Err == nil {
		return rolesOf(&object.Spec).minimum
	}
	return link.Size
}

func (x *Index) live(namespace string, link Link) int { return x.count(indexKey(namespace, link)) }

func (x *Index) inUse(source Source) bool { return x.count(string(source)) > 0 }

func (x *Index) count(key string) int {
	members, _ := x.pods.IndexKeys(indexName, key) // the index exists
	return len(members)
}
