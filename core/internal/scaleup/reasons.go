package scaleup

// The reasons to which an explanation adds the group's particulars.
const (
	ReasonNotReady = reasonNotReady
	ReasonBackoff  = reasonBackoff
	ReasonMaxSize  = reasonMaxSize
)
