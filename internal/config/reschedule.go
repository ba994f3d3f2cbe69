package config

import (
	"fmt"
	"strings"
	"time"
)

// RescheduleAfter is the unparsed setting for how long a device may be unhealthy before its tasks are rescheduled.
type RescheduleAfter string

// Validate reports text that is neither a duration nor "never".
func (r RescheduleAfter) Validate() error {
	_, err := r.Duration()
	return err
}

// Duration returns nil if tasks are never to be moved.
func (r RescheduleAfter) Duration() (*time.Duration, error) {
	if r == "" || strings.EqualFold(string(r), "never") {
		return nil, nil
	}
	delay, err := time.ParseDuration(string(r))
	if err != nil || delay < 0 {
		return nil, fmt.Errorf("rescheduleAfter is %.60q, but must be a duration such as 30s, or never", string(r))
	}
	return &delay, nil
}
