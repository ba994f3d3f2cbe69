// Package condition tracks the outcome of work that is retried, so that a lasting failure is logged once
// and shown for as long as it lasts.
package condition

import "sync/atomic"

// Condition holds the error of the last attempt. Its zero value has none. It is safe for concurrent use,
// and takes no lock.
type Condition struct {
	last atomic.Pointer[error]
}

// Err returns the error of the last attempt.
func (c *Condition) Err() error {
	return unwrap(c.last.Load())
}

// Set records an attempt. It reports whether the outcome has changed: a failure after a success, a failure
// with another message, or a success after a failure.
func (c *Condition) Set(err error) (changed bool) {
	before := unwrap(c.last.Swap(&err))
	if before == nil || err == nil {
		return before != err
	}
	return before.Error() != err.Error()
}

// Report records an attempt, and logs a failure unless it repeats the last one. The log is a method of a
// slog or hclog logger, such as Warn.
func (c *Condition) Report(err error, log func(message string, args ...any), message string, args ...any) {
	if c.Set(err) && err != nil {
		log(message, append(args, "error", err)...)
	}
}

func unwrap(err *error) error {
	if err == nil {
		return nil
	}
	return *err
}
