package context

// Price is what one node of a group costs. The zero value is unknown, which is not the same as free.
type Price struct {
	Known bool
	// Hourly is 0 for a prepaid group. For a group of several instance types it is that of the dearest.
	Hourly float64
	// Overridden means that the operator gave it, and not the provider.
	Overridden bool
}
