package kit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

type kind int

const (
	order kind = iota
	withdrawal
	deletion
)

type phase int

const (
	// queued is a Counted group's order or deletion that waits to be sent.
	queued phase = iota
	sent
	unknown
	accepted
	// failed is a Counted group's order that stays, as a failed instance, until the core deletes it.
	failed
)

// entry is a change of size, or the order or deletion of one machine.
type entry struct {
	kind  kind
	phase phase
	// delta is the change of size that the cloud has yet to show. It is always zero in a Counted group.
	delta   int
	machine Machine
	// answered is when the call returned. An answer that was asked for at until or later ends the entry.
	answered, until time.Time
	// presumed marks a deletion without an answer that a lower size has been credited to. Someone else may have lowered it.
	presumed bool
	// seen is since when the answers have shown it.
	seen time.Time
	// operation is shared by the entries of one call, and nil once it is done.
	operation *Operation

	// These are for a Counted group's order. number names its placeholder, and cancel ends its waiting.
	number  int
	cancel  context.CancelFunc
	failure *cloudprovider.Failure
}

func (e *entry) isQueuedDeletion() bool { return e.kind == deletion && e.phase == queued }

// journal holds a group's writes until the cloud shows them.
type journal struct {
	lag     Lag
	entries []*entry
	// size is the cloud's target, as last believed.
	size int
	// superseded holds the sizes that our writes have replaced, and until when an answer may still show them.
	superseded map[int]time.Time
	// failure is that of the last resize whose operation failed, until the core has dealt with it.
	failure *cloudprovider.Failure
}

func (j *journal) where(test func(*entry) bool) (found []*entry) {
	for _, e := range j.entries {
		if test(e) {
			found = append(found, e)
		}
	}
	return found
}

func (j *journal) drop(test func(*entry) bool) {
	j.entries = slices.DeleteFunc(j.entries, func(e *entry) bool {
		if !test(e) {
			return false
		}
		if e.phase == queued && e.cancel != nil {
			e.cancel()
		}
		return true
	})
}

func (j *journal) remove(entries ...*entry) {
	j.drop(func(e *entry) bool { return slices.Contains(entries, e) })
}

func (j *journal) find(kind kind, key string) *entry {
	if i := slices.IndexFunc(j.entries, func(e *entry) bool { return e.kind == kind && e.machine.Key == key }); i >= 0 && key != "" {
		return j.entries[i]
	}
	return nil
}

func sum(entries []*entry) (delta int) {
	for _, e := range entries {
		delta += e.delta
	}
	return delta
}

// unshown returns the changes of size that are sure to come, or else those that may.
func (j *journal) unshown(sure bool) []*entry {
	return j.where(func(e *entry) bool { return e.delta != 0 && (e.phase == accepted) == sure })
}

func (j *journal) lagOf(e *entry) time.Duration {
	if e.kind == deletion {
		return j.lag.Deletion
	}
	return j.lag.Resize
}

// answer records how a call that was not refused has ended.
func (j *journal) answer(entries []*entry, operation Operation, err error) {
	for _, e := range entries {
		e.phase = unknown
		e.answered = time.Now()
		e.until = e.answered.Add(j.lagOf(e))
		if err == nil {
			e.phase = accepted
		}
		if err == nil && operation != nil {
			e.operation = &operation
		}
	}
}

// progress records what an entry's operation has said.
func (j *journal) progress(e *entry, done bool, err error) {
	if done {
		e.operation = nil
	}
	switch {
	case err == nil:
		e.until = time.Now().Add(j.lagOf(e))
	case !done:
	case e.kind != order:
		e.until = time.Now()
	case e.machine.Key != "":
		e.phase = failed
		e.failure = failureOf(err)
	default:
		e.until = time.Now()
		j.failure = failureOf(err)
	}
}

// moveTo takes a new size that results from our own write.
func (j *journal) moveTo(size int) {
	j.superseded[j.size] = time.Now().Add(j.lag.Stale)
	j.size = size
}

// observeSize takes in the size of an answer that was asked for at began, and credits its change to the entries.
func (j *journal) observeSize(size int, began time.Time, isLive func(key string) bool) {
	maps.DeleteFunc(j.superseded, func(_ int, until time.Time) bool { return !began.Before(until) })
	sure, unsure := j.unshown(true), j.unshown(false)
	if _, stale := j.superseded[size]; stale && size != j.size+sum(sure) {
		return
	}
	for _, e := range explaining(sure, size-j.size) {
		j.moveTo(j.size + e.delta)
		e.delta = 0
	}
	// Of several deletions, those whose machines are leaving are the ones that took effect.
	for _, live := range []bool{false, true} {
		for _, e := range unsure {
			rest := size - j.size
			if isLive(e.machine.Key) != live || cmp.Compare(rest, 0) != cmp.Compare(e.delta, 0) {
				continue
			}
			part := min(rest, e.delta)
			if rest < 0 {
				part = max(rest, e.delta)
			}
			j.moveTo(j.size + part)
			e.delta -= part
			if e.delta == 0 && e.phase == unknown {
				e.phase = accepted
				e.presumed = e.kind == deletion
			}
		}
	}
	j.size = size
}

// explaining returns the oldest entries, or else the newest, that add up to a change. If none do, someone else has written too,
// and the cloud is believed to show them all.
func explaining(entries []*entry, change int) []*entry {
	for n := len(entries); n >= 0; n-- {
		if sum(entries[:n]) == change {
			return entries[:n]
		}
	}
	for n := range entries {
		if sum(entries[n:]) == change {
			return entries[n:]
		}
	}
	return entries
}

// expire ends the entries that an answer shows and no stale one can undo, and those whose lag is over.
// While owed is set, the cloud has yet to choose machines for a size that has dropped.
// It returns the machines that have outlived their deletion.
func (j *journal) expire(listed map[string]Machine, began time.Time, owed bool) (kept []Machine) {
	j.drop(func(e *entry) bool {
		m, isListed := listed[e.machine.Key]
		var seen bool
		switch {
		case e.phase == failed:
			return m.Node != nil
		case e.phase == sent || e.kind == order && e.phase == queued:
			return false
		case e.kind == deletion && isListed && m.State != cloudprovider.InstanceDeleting:
			if owed && e.delta == 0 {
				return false
			}
			if !began.Before(e.until) {
				kept = append(kept, m)
			}
		case e.kind == deletion:
			seen = isListed || e.phase != queued
		case e.machine.Key != "":
			seen = isListed
		default:
			seen = e.delta == 0
		}
		if !seen || e.operation != nil {
			e.seen = time.Time{}
			return !began.Before(e.until)
		}
		e.phase = accepted
		e.seen = cmp.Or(e.seen, began)
		return began.Sub(e.seen) >= j.lag.Stale
	})
	return kept
}
