// Package telemetry exports a host's status to monitoring systems. docs/reference/metrics.md lists the series.
package telemetry

import (
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/escape"
)

// series is one metric of a device or of a holding. Its value is nil where it is not known.
type series[T any] struct {
	name, help string
	kind       dto.MetricType
	value      func(T) *float64
}

// family is the series of one kind of subject.
type family[T any] struct {
	prefix string
	labels []string
	series []series[T]
}

func (f *family[T]) gauge(name, help string, value func(T) *float64) {
	f.series = append(f.series, series[T]{f.prefix + name, help, dto.MetricType_GAUGE, value})
}

func (f *family[T]) counter(name, help string, value func(T) *float64) {
	f.series = append(f.series, series[T]{f.prefix + name + "_total", help, dto.MetricType_COUNTER, value})
}

type subject[T any] struct {
	of     T
	labels []*dto.LabelPair
}

// subject leaves out empty labels, which to Prometheus are the same as none.
func (f *family[T]) subject(of T, values ...string) subject[T] {
	s := subject[T]{of: of}
	for i, value := range values {
		if value != "" {
			s.labels = append(s.labels, &dto.LabelPair{Name: &f.labels[i], Value: new(labelValue(value))})
		}
	}
	return s
}

// labelValue spells out unprintable characters. The text format has an escape only for the line break.
func labelValue(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = escape.Line(line)
	}
	return strings.Join(lines, "\n")
}

func (f *family[T]) gather(subjects ...subject[T]) (gathered []*dto.MetricFamily) {
	for _, s := range f.series {
		var metrics []*dto.Metric
		for _, each := range subjects {
			switch value := s.value(each.of); {
			case value == nil:
			case s.kind == dto.MetricType_COUNTER:
				metrics = append(metrics, &dto.Metric{Label: each.labels, Counter: &dto.Counter{Value: value}})
			default:
				metrics = append(metrics, &dto.Metric{Label: each.labels, Gauge: &dto.Gauge{Value: value}})
			}
		}
		if len(metrics) > 0 {
			gathered = append(gathered, &dto.MetricFamily{Name: &s.name, Help: &s.help, Type: &s.kind, Metric: metrics})
		}
	}
	return gathered
}

func number[N int | uint64 | float64](n N) *float64 { return new(float64(n)) }

func boolValue(set bool) *float64 {
	if set {
		return number(1)
	}
	return number(0)
}

func scaled[N int | float64](n *N, by float64) *float64 {
	if n == nil {
		return nil
	}
	return new(float64(*n) / by)
}

// gather keeps no state between scrapes, so a series ends with its grant. It bypasses the Prometheus registry, which
// would check and sort thousands of series that the grant IDs already make distinct.
func gather(status api.Status) []*dto.MetricFamily {
	host := hostSeries()
	devices := deviceSeries()
	grants := grantSeries()
	var deviceSubjects []subject[api.Device]
	for _, d := range status.Devices {
		deviceSubjects = append(deviceSubjects, devices.subject(d, deviceLabelValues(d)...))
	}
	var holdings []subject[api.Holding]
	for _, grant := range status.Grants {
		for _, h := range grant.Devices {
			holdings = append(holdings, grants.subject(h, grantLabelValues(grant, h.UUID)...))
		}
	}
	return slices.Concat(host.gather(host.subject(status)), devices.gather(deviceSubjects...),
		gatherHealth(status.Devices), grants.gather(holdings...), gatherSwap(status))
}
