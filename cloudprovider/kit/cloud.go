package kit

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// Config describes a cloud. Only Name and List are required.
type Config struct {
	Name, GPULabel string
	// List returns the groups in a stable order. Each Refresh calls it once, and never two at a time.
	List func(ctx context.Context) ([]Group, error)
	// KeyOf returns the Key of a Node's machine, or "" for a Node that names none at this cloud.
	// The default is the provider ID.
	KeyOf func(*corev1.Node) string
	// GroupOf returns the ID of the group that a Node belongs to even if its machine is not listed, or "".
	GroupOf func(*corev1.Node) string
	Lag     Lag
	// ByTaint makes the groups cloudprovider.TaintSignalledGroups.
	ByTaint bool
	// DeleteBatch is the most machines in one call of Sized.DeleteMachines. Zero is no limit.
	DeleteBatch int
	// Parallel is how many machines one write to a Counted group creates, or deletes, at a time. The default is 1.
	Parallel int
	// OrderWait is how long IncreaseSize waits for a Counted group's machines to be ordered. The rest are ordered in
	// the background, where a refusal shows as a failed placeholder.
	OrderWait time.Duration
}

// Lag says how late the cloud can be.
type Lag struct {
	// Stale is how long an answer may show an earlier state, even after another answer has shown a later one.
	Stale time.Duration
	// Resize is how long an order or a withdrawal may take to show. The default is 2 minutes.
	Resize time.Duration
	// Deletion is how long a deletion may take to show. Its node then takes pods again, so be generous.
	// The default is 10 minutes.
	Deletion time.Duration
}

// Group is one entry of a listing.
type Group struct {
	// Name defaults to the ID.
	ID, Name string
	// Driver is Sized, Marked or Counted, and may be a new value each time. It may also be a RemovalChecker
	// or a cloudprovider.ConfigurableGroup.
	Driver Driver
	// State is nil if the group was not read this time, which keeps the last one. Never return a State twice,
	// and read the group whenever its Status is Changing.
	State *State
	// Err says why the group could not be read. The core then leaves it alone for this loop.
	Err error
	// Failure says why the machines that the target lacks will not come. It is put on all placeholders but the first
	// Launching ones, whose machines still may.
	Failure   *cloudprovider.Failure
	Launching int
}

// State is a group's size and machines. It is immutable once it has been handed over.
type State struct {
	Min, Max int
	// Floor is the least size that the cloud itself allows. A forced deletion may pass Min, but not Floor.
	Floor int
	// Target is the size that the cloud aims at. The driver of a Counted group leaves it out.
	Target   int
	Machines []Machine
	// Booting counts the machines of a Marked group that the cloud has assigned, and that are not in Machines yet.
	Booting int
	// CannotGrow and CannotShrink say why the size must not change that way at present.
	CannotGrow, CannotShrink error
	// Version is for a conditional write, such as a resourceVersion or an ETag.
	Version string
}

// Machine is a member of a group.
type Machine struct {
	// Key is unique in the cloud, and stays the same throughout the machine's life.
	Key string
	// ProviderID is the instance's ID while it has no Node, and defaults to the Key. After that the Node's own is used.
	ProviderID string
	// NodeName is what its Node would be called. It finds a Node for which Config.KeyOf is empty.
	NodeName string
	// Node is filled in by the kit, unless the driver has done so.
	Node *corev1.Node
	// State is InstanceDeleting only once the machine is no longer part of the target.
	State cloudprovider.InstanceState
	// Failure says why the machine will not arrive. It is ignored if there is a Node.
	Failure *cloudprovider.Failure
	// Unproven marks a machine that may be another cluster's. Without a Node it is never deleted,
	// and is no member of a Counted group.
	Unproven bool
	// Handle and Zone are for the driver's own use. Handle is the cloud's ID of the machine, where that is not the Key.
	Handle, Zone string
}

// Staying returns the keys of the machines that are not on their way out.
func Staying(machines []Machine) (keys []string) {
	for _, m := range machines {
		if m.State != cloudprovider.InstanceDeleting {
			keys = append(keys, m.Key)
		}
	}
	return keys
}

// Driver is what all three ways of writing have in common. Its methods are called from several goroutines.
type Driver interface {
	// TemplateNodeInfo returns nil, or wraps cloudprovider.ErrNoTemplate, where a template would be a guess.
	TemplateNodeInfo(ctx context.Context) (*cloudprovider.Template, error)
}

// Resizer is a group that has a size in the cloud.
type Resizer interface {
	Driver
	// Read asks the cloud, and no cache. It is called before each write, and after one with an unknown outcome.
	Read(ctx context.Context) (State, error)
	// SetSize sends one request. The kit never lowers the size below the machines that are to stay.
	SetSize(ctx context.Context, change Resize) (Operation, error)
}

// Resize is a change of size.
type Resize struct {
	// Read is what Read has just returned.
	Read State
	// From is Read.Target with the accepted writes that it does not show yet.
	From, To int
}

// Sized is a group whose cloud deletes the machines that it is given.
type Sized interface {
	Resizer
	// DeleteMachines sends one request, which lowers the size by their number.
	DeleteMachines(ctx context.Context, request Deletion) (Operation, error)
}

// Deletion names machines of a Sized group.
type Deletion struct {
	Machines []Machine
	// KeepSize asks that the size is not lowered. It is set only for a forced deletion at a Floor above zero.
	KeepSize bool
}

// Marked is a group whose cloud takes marked machines first when the size drops. Its Read must never be stale, and its
// SetSize must hold only for Resize.Read.Version, so that the kit can send it again.
type Marked interface {
	Resizer
	// Mark is called before the size is lowered for these machines, and again after a conflict.
	// Machines that were marked earlier and are still to go are InstanceDeleting in now.
	Mark(ctx context.Context, now State, going []Machine) error
	// Unmark follows Mark if the size surely was not lowered.
	Unmark(ctx context.Context, machines []Machine) error
}

// Counted is a group whose target is the number of its machines.
type Counted interface {
	Driver
	// Order prepares for n machines, and creates none. The kit calls the result once for each, until one is refused.
	Order(ctx context.Context, n int) (Create, error)
	// DeleteMachine may return ErrLater.
	DeleteMachine(ctx context.Context, machine Machine) (Operation, error)
}

// Create makes one machine, and returns it with what the reply adds. Just before each request that could make one, it
// passes that machine to sending, and gives up with any error from it. Until then the order can be withdrawn.
type Create func(ctx context.Context, sending func(Machine) error) (Machine, Operation, error)

// Operation asks how an accepted write is getting on. It is nil for a write that is complete. It is called in the
// background after each Refresh until it is done. With done, an error is the write's failure. Without, it is the poll's.
type Operation func(ctx context.Context) (done bool, err error)

// RemovalChecker is a Driver that can refuse removals. It answers from memory: see cloudprovider.RemovalChecker.
type RemovalChecker interface {
	// CheckRemoval is given the group with our writes laid over it, and those of its machines that would go.
	CheckRemoval(now State, going []Machine) error
}

// Status is what the kit knows of a group.
type Status struct {
	// State has our writes laid over it.
	State
	// Changing is true while a write has not shown, a machine is coming or going, or the group has never been read.
	Changing bool
	// ShortSince is since when the group has lacked machines, and WithdrawnAt when an order was last withdrawn. Either may be zero.
	ShortSince, WithdrawnAt time.Time
}
