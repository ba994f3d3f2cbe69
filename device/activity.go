package device

import "time"

// Activity is one process's mean utilization of a device.
type Activity struct {
	ComputePercent, EncoderPercent float64
}

// ActivityReader is a [Vendor] that reports utilization for each process.
type ActivityReader interface {
	// Activity returns the utilization since a given time, as far back as the driver keeps samples. Its keys are the
	// pids that the driver reports. Idle processes are omitted.
	Activity(d Device, since time.Time) (map[int]Activity, error)
}
