package ascend

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/device"
)

// Probe reads a chip. The chip is unhealthy exactly while an alarm is active.
func (v *Vendor) Probe(d device.Device) (reading device.Reading, err error) {
	c := v.chip(d)
	level, faults, err := c.alarm()
	if err != nil {
		return reading, fmt.Errorf("cannot read the NPU's health: %w", err)
	}
	_, usedMiB, err := c.memory()
	if err != nil && level == 0 {
		return reading, fmt.Errorf("cannot read the NPU's memory usage: %w", err)
	}
	reading.MemoryUsedBytes = usedMiB << 20
	reading.UtilizationPercent, reading.TemperatureCelsius, reading.PowerWatts = c.gauges()
	return reading, describeAlarm(level, faults)
}

func describeAlarm(level uint32, faults []uint32) error {
	kinds := []string{1: "minor", "major", "critical"}
	switch {
	case level == 0:
		return nil
	case level >= uint32(len(kinds)):
		return errors.New("the driver no longer detects the NPU")
	case len(faults) == 0:
		return fmt.Errorf("the NPU reports a %s alarm", kinds[level])
	}
	return fmt.Errorf("the NPU reports a %s alarm with fault code %s",
		kinds[level], strings.Trim(fmt.Sprintf("%08X", faults), "[]"))
}

// Processes lists the processes on a chip and its vNPUs. Isolation does not depend on this list, so it is empty if the
// driver does not support the query.
func (v *Vendor) Processes(d device.Device) (processes []device.Process, err error) {
	held, err := v.chip(d).processes()
	if unsupported(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for pid, bytes := range held {
		processes = append(processes, device.Process{PID: pid, MemoryBytes: bytes})
	}
	return processes, nil
}

// IsDriverFile reports whether a file is a library through which processes reach an NPU.
func (*Vendor) IsDriverFile(path string) bool {
	return slices.Contains([]string{"libascend_hal.so", "libdcmi.so"}, filepath.Base(path))
}
