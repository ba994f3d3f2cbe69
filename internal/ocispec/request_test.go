package ocispec

import (
	"reflect"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// annotated reads "key=value;key=value".
func annotated(text string) *specs.Spec {
	spec := &specs.Spec{Annotations: map[string]string{}}
	for pair := range strings.SplitSeq(text, ";") {
		key, value, _ := strings.Cut(pair, "=")
		spec.Annotations[key] = value
	}
	return spec
}

func TestAnnotationsBecomeARequest(t *testing.T) {
	const named = "io.kubernetes.cri.container-name=b;"
	for text, want := range map[string]*api.Request{
		"other/shares=1":                           nil,
		"prorata/shares= 25\n":                     {Shares: 25},
		"prorata/shares=1;prorata/devices=2":       {Shares: 1, Devices: 2},
		"prorata/shares=1;prorata/swappable=true":  {Shares: 1, Swappable: true},
		"prorata/shares=1;prorata/swappable=False": {Shares: 1},
		"prorata/memory=4Gi;prorata/compute=5": {
			MemoryBytes:    4 << 30,
			ComputePercent: 5,
		},
		"prorata/shares=1;prorata/compute-limit=12.5%;prorata/qos=High": {
			Shares:              1,
			ComputeLimitPercent: 12.5,
			QoS:                 device.QoSHigh,
		},
		"prorata/shares=1;prorata/vendor=nvidia;prorata/model=H100": {
			Shares:   1,
			Selector: api.Selector{Vendor: "nvidia", Model: "H100"},
		},
		named + "prorata/shares=1;prorata/containers=a, b":                     {Shares: 1},
		"io.kubernetes.container.name=b;prorata/shares=1;prorata/containers=b": {Shares: 1},
		"io.kubernetes.container.name=b;prorata/shares=1;prorata/containers=a": nil,
		named + "prorata/shares=1;prorata/containers=a,bb":                     nil,
	} {
		got, err := Request("id", annotated(text))
		if got != nil && got.Container.ID == "id" {
			got.Container = nil
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v (%v), want %+v", text, got, err, want)
		}
	}
}

func TestBadAnnotationsAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		"prorata/shares=":                             `"prorata/shares": the value is empty`,
		"prorata/shares=0":                            "at least 1",
		"prorata/shares=-1":                           "at least 1",
		"prorata/shares=2.5":                          "not a whole number",
		"prorata/shares=99999999999999999999":         "not a whole number",
		"prorata/shares=\x1b[2J":                      `"\x1b[2J" is not`,
		"prorata/memory=4096":                         "ambiguous without a unit",
		"prorata/memory=1GiB;prorata/compute=NaN":     "not a percentage",
		"prorata/shares=1;prorata/compute-limit=101":  "not a percentage",
		"prorata/shares=1;prorata/qos=urgent":         "not a QoS level",
		"prorata/shares=1;prorata/compute_limit=5":    "unknown key",
		"Prorata/shares=1":                            "unknown key",
		"prorata/shares=1;prorata/swappable=yes":      `"yes" is neither true nor false`,
		"prorata/shares=1;prorata.swappable=true":     "write it as prorata/swappable",
		"prorata/swappable=true":                      "exactly one of",
		"prorata/qos=low":                             "exactly one of",
		"prorata/shares=1;prorata/memory=1GiB":        "exactly one of",
		"prorata/shares=1;prorata/compute=5":          "valid with prorata/memory",
		"prorata/shares=1;prorata/containers=a":       "on a Kubernetes pod",
		"prorata/model=" + strings.Repeat("x", 1<<20): "longer than 1024 bytes",
	} {
		if _, err := Request("id", annotated(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gives %v, want %q", text, err, want)
		}
	}
}
