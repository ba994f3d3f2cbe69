package device

import "time"

// Activity is the mean part of a device's time that one process had.
type Activity struct {
	ComputePercent, EncoderPercent float64
}

// ActivityReader is a [Vendor] that can tell who keeps a device busy.
type ActivityReader interface {
	// Activity covers the time since a moment, or as much of it as the driver remembers. Its keys are
	// the driver's pids, and it leaves out idle processes.
	Activity(d Device, since time.Time) (map[int]Activity, error)
}
