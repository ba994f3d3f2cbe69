//go:build compat

package compat

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	influx "github.com/influxdata/influxdb1-client/models"
)

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (prorata_\w+) (\w+)$`)
	metricSample = regexp.MustCompile(`(?m)^(prorata_\w+)\{(.*)\} `)
	metricLabel  = regexp.MustCompile(`(\w+)="((?:[^"\\]|\\.)*)"`)
)

// prometheusMetrics lists the names, types and labels that the hypervisor and the operator serve. The worker has none.
func prometheusMetrics(t *testing.T, d *deployment) surface {
	s := surface{}
	for _, address := range []string{d.metrics, d.operator.metrics} {
		text := string(get(t, httpClient("tcp", address), "/metrics"))
		for _, match := range metricType.FindAllStringSubmatch(text, -1) {
			s[match[1]] = match[2]
		}
		for _, sample := range metricSample.FindAllStringSubmatch(text, -1) {
			for _, label := range metricLabel.FindAllStringSubmatch(sample[2], -1) {
				s[sample[1]+"{"+label[1]+"}"] = "a label"
				if strings.HasSuffix(sample[1], "_bucket") || label[1] == "phase" {
					s[sample[1]+"{"+label[1]+"="+label[2]+"}"] = "a series"
				}
			}
		}
	}
	return s
}

// influxMetrics lists the measurements, tags and fields in the hypervisor's --gpu_metrics_file.
func influxMetrics(t *testing.T, d *deployment) surface {
	var text []byte
	eventually(t, func() error {
		text = readFile(t, d.metricsFile)
		if !bytes.Contains(text, []byte("serving")) || !bytes.HasSuffix(text, []byte("\n")) {
			return errors.New("the metrics file has no line for Nomad's task")
		}
		return nil
	})
	points, err := influx.ParsePoints(text)
	check(t, err)
	s := surface{}
	for _, point := range points {
		for _, tag := range point.Tags() {
			s[fmt.Sprintf("%s,%s", point.Name(), tag.Key)] = "a tag"
		}
		fields, err := point.Fields()
		check(t, err)
		for name, value := range fields {
			s[fmt.Sprintf("%s %s", point.Name(), name)] = fmt.Sprintf("%T", value)
		}
	}
	return s
}
