// Package telemetry gives a host's status to monitoring systems. docs/metrics.md lists the series.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/prorata-gpu/prorata/api"
)

// series is one metric of a device or of a holding. Its value is nil where it is not known.
type series[T any] struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(T) *float64
}

type family[T any] struct {
	prefix string
	labels []string
	series []series[T]
}

func (f *family[T]) gauge(name, help string, value func(T) *float64) {
	f.series = append(f.series, series[T]{prometheus.NewDesc(f.prefix+name, help, f.labels, nil), prometheus.GaugeValue, value})
}

func (f *family[T]) counter(name, help string, value func(T) *float64) {
	f.series = append(f.series, series[T]{prometheus.NewDesc(f.prefix+name+"_total", help, f.labels, nil), prometheus.CounterValue, value})
}

func (f *family[T]) describe(out chan<- *prometheus.Desc) {
	for _, s := range f.series {
		out <- s.desc
	}
}

// collect builds a subject's labels once for all its series, which with many grants is most of the work.
func (f *family[T]) collect(out chan<- prometheus.Metric, subject T, labels ...string) {
	pairs := prometheus.MakeLabelPairs(f.series[0].desc, labels)
	for _, s := range f.series {
		if value := s.value(subject); value != nil {
			out <- sample{s.desc, s.kind, pairs, value}
		}
	}
}

type sample struct {
	desc   *prometheus.Desc
	kind   prometheus.ValueType
	labels []*dto.LabelPair
	value  *float64
}

func (s sample) Desc() *prometheus.Desc { return s.desc }

func (s sample) Write(m *dto.Metric) error {
	if m.Label = s.labels; s.kind == prometheus.CounterValue {
		m.Counter = &dto.Counter{Value: s.value}
	} else {
		m.Gauge = &dto.Gauge{Value: s.value}
	}
	return nil
}

func number[N int | uint64 | float64](n N) *float64 { return new(float64(n)) }

func flag(set bool) *float64 {
	if set {
		return number(1)
	}
	return number(0)
}

func divided[N int | float64](n *N, by float64) *float64 {
	if n == nil {
		return nil
	}
	return new(float64(*n) / by)
}

// collector keeps nothing between scrapes, so a series ends with its grant.
type collector struct {
	status  func() api.Status
	host    family[api.Status]
	devices family[api.Device]
	grants  family[api.Holding]
}

func newCollector(status func() api.Status) *collector {
	return &collector{status, hostSeries(), deviceSeries(), grantSeries()}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	c.host.describe(out)
	c.devices.describe(out)
	c.grants.describe(out)
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	status := c.status()
	c.host.collect(out, status)
	for _, d := range status.Devices {
		c.devices.collect(out, d, d.UUID, d.Label(), d.Vendor, d.Model)
	}
	for _, grant := range status.Grants {
		t := grant.Tenant()
		for _, h := range grant.Devices {
			c.grants.collect(out, h, grant.ID, h.UUID, t.Namespace, t.Workload(), t.Task, t.Allocation, t.Pod, t.Container)
		}
	}
}
