package config

import (
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Moves tunes the moving of work to preferred or cheaper nodes.
type Moves struct {
	Enabled bool
	// MinAge is how old a node and its youngest pod must be.
	MinAge    time.Duration
	MaxAtOnce int
	// Schedule is a cron expression for the minutes in which a move may start, or is empty.
	Schedule string
	// SearchAll lifts the limit on one loop's search.
	SearchAll bool
}

// Repair tunes the replacing of broken nodes.
type Repair struct {
	Enabled bool
	// Delay is how long a GPU fault must last. Other faults must last three times as long.
	Delay time.Duration
	// Signals are added to the built-in ones, and replace any of the same name. Ignored names those to leave out.
	Signals []Signal
	Ignored []string
	// DrainDeadline, if set, is how long after that delay protected pods are evicted too.
	DrainDeadline time.Duration
	// DeleteFirst gives a broken node up even if no other can be had beforehand.
	DeleteFirst bool
}

// Signal is a sign that a node is broken.
type Signal struct {
	Kind SignalKind
	// Name is the condition's type or the taint's key.
	Name string
	// Status and Reasons are for a condition. Reasons may be nil.
	Status  corev1.ConditionStatus
	Reasons *regexp.Regexp
	// Wait, if set, replaces the delay.
	Wait time.Duration
}

// SignalKind says where a signal shows.
type SignalKind string

// The kinds of signal, as the flag names them.
const (
	ConditionSignal   SignalKind = "condition"
	TaintSignal       SignalKind = "taint"
	DeviceTaintSignal SignalKind = "device-taint"
)
