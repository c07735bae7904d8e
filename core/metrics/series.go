package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Series sets gauges whose labels come and go. Unlike a reset, it never lets a scrape see one missing that stays.
// The zero value is ready for use by one goroutine.
type Series struct {
	last, next map[seriesID]float64
}

type seriesID struct {
	gauges *prometheus.GaugeVec
	labels string
}

const labelSeparator = "\x00"

// Add adds to a series of the next generation.
func (s *Series) Add(gauges *prometheus.GaugeVec, value int, labels ...string) {
	s.AddFloat(gauges, float64(value), labels...)
}

// AddFloat is Add for an amount that need not be whole.
func (s *Series) AddFloat(gauges *prometheus.GaugeVec, value float64, labels ...string) {
	if s.next == nil {
		s.next = map[seriesID]float64{}
	}
	s.next[seriesID{gauges, strings.Join(labels, labelSeparator)}] += value
}

// Publish sets the series added since the last call, and deletes the others.
func (s *Series) Publish() {
	for id, value := range s.next {
		id.gauges.WithLabelValues(strings.Split(id.labels, labelSeparator)...).Set(value)
	}
	for id := range s.last {
		if _, stays := s.next[id]; !stays {
			id.gauges.DeleteLabelValues(strings.Split(id.labels, labelSeparator)...)
		}
	}
	s.last = s.next
	s.next = nil
}
