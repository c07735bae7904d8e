package explain

import (
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
)

const historyLength = time.Hour

// Sample is a group's size from one moment until the next sample.
type Sample struct {
	Time   time.Time `json:"time"`
	Min    int       `json:"min"`
	Max    int       `json:"max"`
	Target int       `json:"target"`
	Ready  int       `json:"ready"`
}

// extend keeps only changes. It never writes to an element that an earlier view can see.
func extend(history []Sample, now Sample) []Sample {
	for len(history) > 1 && now.Time.Sub(history[1].Time) >= historyLength {
		history = history[1:]
	}
	if len(history) > 0 {
		last := history[len(history)-1]
		last.Time = now.Time
		if last == now {
			return history
		}
	}
	return append(history, now)
}

// chart spans the last hour, or the life of a younger process.
func chart(history []Sample, now time.Time) *document.Chart {
	span := max(min(now.Sub(history[0].Time), historyLength), time.Second)
	c := &document.Chart{Lines: []document.Line{{Class: "bound"}, {Class: "bound"}, {Class: "area"}, {Class: "main"}}}
	for _, sample := range history {
		at := max(1-float64(now.Sub(sample.Time))/float64(span), 0)
		for i, value := range []int{sample.Min, sample.Max, sample.Ready, sample.Target} {
			c.Top = max(c.Top, value)
			c.Lines[i].Steps = append(c.Lines[i].Steps, document.Step{At: at, Value: value})
		}
	}
	return c
}
