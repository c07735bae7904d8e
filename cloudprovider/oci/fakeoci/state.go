// Package fakeoci is a fake of the parts of OCI's API that the provider calls. Requests are decoded, and replies encoded,
// with the SDK's own types. It is for tests, and imports nothing of the autoscaler.
package fakeoci

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	oke "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
)

// Where new pools are.
const (
	Compartment        = "ocid1.compartment.oc1..pools"
	Cluster            = "ocid1.cluster.oc1.phx.ours"
	AvailabilityDomain = "Uocm:PHX-AD-1"
)

// Kind is the type in a pool's OCID.
type Kind string

// The kinds of pool.
const (
	NodePool     Kind = "nodepool"
	InstancePool Kind = "instancepool"
)

// State is a tenancy.
type State struct {
	Pools  []*Pool
	Shapes []core.Shape
	// PageSize caps every page.
	PageSize int
	// Skew is how far OCI's clock is ahead.
	Skew time.Duration
	// Intercept sees each call first, while the state is locked.
	Intercept func(Call) Fault
	Calls     []Call

	serial int
}

// Pool is a node pool or an instance pool. Nothing launches or ends but in Settle.
type Pool struct {
	Kind                           Kind
	ID, Name, Compartment, Cluster string
	// LifecycleState, if set, replaces the one that follows from the size.
	LifecycleState string
	Tags           map[string]string
	DefinedTags    map[string]map[string]any
	FaultDomains   []string
	// OKE gives a node pool its shape and its other settings, and Launch an instance pool.
	OKE     oke.NodePool
	Network oke.NodePoolPodNetworkOptionDetails
	Launch  core.InstanceConfigurationLaunchInstanceDetails
	GMC     bool

	Size      int
	Instances []*Instance
	// Unlaunched are a node pool's nodes that have no instance.
	Unlaunched []oke.Node
	// WorkRequests are the launches.
	WorkRequests, Deletions []*WorkRequest

	// Refusal is why launches fail, or nil. With HideFailedNodes a node pool tells it only in its work request.
	Refusal         *oke.NodeError
	HideFailedNodes bool
	// SlowDeletions leaves the size and the instance unchanged until Settle.
	SlowDeletions bool
	// StaleFor is how long after a write reads show the pool as it was.
	StaleFor time.Duration

	// History has each size. Ended has the instances that OCI chose to end, and Leaked those that left the pool alive.
	History       []int
	Ended, Leaked []string

	version    int
	deferred   []func()
	stale      *Pool
	staleUntil time.Time
}

// Instance is a member of a pool. Its State is spelt as its pool's API does.
type Instance struct {
	ID, Name, Compartment, Address, State string
	Created                               time.Time
	Error                                 *oke.NodeError
}

// WorkRequest is a launch or a deletion.
type WorkRequest struct {
	ID, Status string
	Finished   *common.SDKTime
	Errors     []oke.WorkRequestError
}

// OutOfCapacity returns the error of a launch for which there is no host.
func OutOfCapacity() *oke.NodeError {
	return &oke.NodeError{Code: new("InternalError"), Message: new("Out of host capacity.")}
}

// AddShape lists a shape. An empty gpu means none.
func (s *State) AddShape(name, processor string, ocpus, memoryGB float32, gpus int, gpu string) *core.Shape {
	shape := core.Shape{Shape: &name, ProcessorDescription: &processor, Ocpus: &ocpus, MemoryInGBs: &memoryGB, Gpus: &gpus}
	if gpu != "" {
		shape.GpuDescription = &gpu
	}
	s.Shapes = append(s.Shapes, shape)
	return &s.Shapes[len(s.Shapes)-1]
}

// AddPool adds a pool whose instances are running.
func (s *State) AddPool(kind Kind, name, shape string, size int) *Pool {
	p := &Pool{
		Kind: kind, ID: s.newID(string(kind)), Name: name, Compartment: Compartment, Cluster: Cluster, Tags: map[string]string{},
		OKE: oke.NodePool{NodeShape: &shape}, Launch: core.InstanceConfigurationLaunchInstanceDetails{Shape: &shape},
	}
	p.Resize(size)
	for range size {
		s.AddInstance(p)
	}
	s.Pools = append(s.Pools, p)
	return p
}

// AddInstance adds a running instance, whatever the size.
func (s *State) AddInstance(p *Pool) *Instance {
	i := &Instance{ID: s.newID("instance"), Compartment: p.Compartment, State: p.spell("ACTIVE", "Running"), Created: s.now().Time}
	i.Name = fmt.Sprintf("inst-%d-%s", s.serial, p.Name)
	i.Address = fmt.Sprintf("10.0.%d.%d", s.serial/250, s.serial%250+1)
	p.Instances = append(p.Instances, i)
	return i
}

func (s *State) newID(kind string) string {
	s.serial++
	return fmt.Sprintf("ocid1.%s.oc1.phx.a%06d", kind, s.serial)
}

func (s *State) now() *common.SDKTime { return &common.SDKTime{Time: time.Now().Add(s.Skew)} }

// Resize sets the size, as another client would.
func (p *Pool) Resize(size int) {
	p.Size = size
	p.version++
	p.History = append(p.History, size)
}

func (p *Pool) spell(nodePool, instancePool string) string {
	if p.Kind == NodePool {
		return nodePool
	}
	return instancePool
}

// Live returns the instances that are not being deleted, oldest first.
func (p *Pool) Live() []*Instance {
	return slices.DeleteFunc(slices.Clone(p.Instances), func(i *Instance) bool {
		return strings.HasPrefix(i.State, "DELET") || strings.HasPrefix(strings.ToUpper(i.State), "TERMINAT")
	})
}

// BeginLaunch starts a work request, which Settle finishes.
func (s *State) BeginLaunch(p *Pool) *WorkRequest {
	w := &WorkRequest{ID: s.newID("workrequest"), Status: "IN_PROGRESS"}
	p.WorkRequests = append(p.WorkRequests, w)
	return w
}

// AddError records an error of a work request.
func (s *State) AddError(w *WorkRequest, cause *oke.NodeError) {
	w.Errors = append(w.Errors, oke.WorkRequestError{Code: cause.Code, Message: cause.Message, Timestamp: s.now()})
}

// Settle brings the pool to its size. Of too many instances it ends the oldest.
func (s *State) Settle(p *Pool) {
	for _, finish := range p.deferred {
		finish()
	}
	p.deferred = nil
	p.Unlaunched = nil
	p.Instances = p.Live()
	for len(p.Instances) > p.Size {
		p.Ended = append(p.Ended, p.Instances[0].ID)
		p.Instances = p.Instances[1:]
	}
	missing := p.Size - len(p.Instances)
	if missing > 0 && !slices.ContainsFunc(p.WorkRequests, func(w *WorkRequest) bool { return w.Finished == nil }) {
		s.BeginLaunch(p)
	}
	for _, w := range p.WorkRequests {
		if w.Finished != nil {
			continue
		}
		w.Finished = s.now()
		w.Status = "SUCCEEDED"
		if missing > 0 && p.Refusal != nil {
			w.Status = "FAILED"
			s.AddError(w, p.Refusal)
		}
	}
	for n := range missing {
		if p.Refusal == nil {
			s.AddInstance(p)
		} else if p.Kind == NodePool && !p.HideFailedNodes {
			cause := oke.NodeError{Code: p.Refusal.Code, Message: p.Refusal.Message, OpcRequestId: new(s.newID("request"))}
			p.Unlaunched = append(p.Unlaunched, oke.Node{Id: new(""), Name: new(fmt.Sprint("oke-", n)), NodeError: &cause})
		}
	}
}

// visible returns the pool as reads show it.
func (p *Pool) visible() *Pool {
	if time.Now().Before(p.staleUntil) {
		return p.stale
	}
	return p
}

// beforeWrite keeps a copy for stale reads.
func (p *Pool) beforeWrite() {
	if p.visible() != p {
		return
	}
	old := *p
	old.stale = nil
	old.Instances = nil
	for _, i := range p.Instances {
		old.Instances = append(old.Instances, new(*i))
	}
	p.stale = &old
	p.staleUntil = time.Now().Add(p.StaleFor)
}
