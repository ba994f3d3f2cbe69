package enforcer

import (
	"testing"

	"github.com/prorata-gpu/prorata/device"
)

func TestOnlyAnIdleDeviceIsSampledLess(t *testing.T) {
	const settling, always = "xxxx......x", "xxxxxxxxxxx"
	encoding := DeviceSample{Activity: map[int]device.Activity{1: {EncoderPercent: 5}}}
	overLimit := DeviceSample{Tenants: []Tenant{{UsedBytes: 2, AllowedBytes: 1}}}
	var tracker idleTracker
	for _, step := range []struct {
		name                string
		usedBytes, revision uint64
		percent             *int
		last                DeviceSample
		want                string
	}{
		{"after a change", 1, 0, new(0), DeviceSample{}, settling},
		{"later", 1, 0, new(0), DeviceSample{}, ".........x."},
		{"after another", 2, 0, new(0), DeviceSample{}, settling},
		{"after a new grant", 2, 1, new(0), DeviceSample{}, settling},
		{"while it is busy", 2, 1, new(1), DeviceSample{}, always},
		{"while it does not tell", 2, 1, nil, DeviceSample{}, always},
		{"while it encodes", 2, 1, new(0), encoding, always},
		{"while a tenant is over its limit", 2, 1, new(0), overLimit, always},
	} {
		reading, got := device.Reading{MemoryUsedBytes: step.usedBytes, UtilizationPercent: step.percent}, ""
		for range len(step.want) {
			if tracker.canSkip(reading, step.revision, step.last, false) {
				got += "."
			} else {
				got += "x"
			}
		}
		if got != step.want {
			t.Errorf("%s it is sampled at %s, want %s", step.name, got, step.want)
		}
	}
}
