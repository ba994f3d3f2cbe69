package nomadsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const reschedulePeriod = time.Second

// outages remembers since when each device that a task is on has failed. A degraded device keeps its tasks, and so
// does one in maintenance mode.
type outages map[string]time.Time

// evictionCandidate is a task whose device has been unhealthy for too long.
type evictionCandidate struct {
	task ledger.Task
	// failedIDs are those that Nomad must not count on for the replacement. In a pool it does not choose.
	failedIDs []string
	reason    string
}

// review returns the outages as they now are, and the tasks on those that have lasted for a timeout.
func (o outages) review(
	now time.Time, timeout time.Duration, grants []ledger.Grant, devices inventory.Devices,
) (next outages, candidates []evictionCandidate) {
	next = outages{}
	for _, grant := range grants {
		if grant.Nomad == nil || grant.Nomad.Task.AllocationID == "" {
			continue
		}
		for _, holding := range grant.Holdings {
			d, present := devices.Find(holding.UUID)
			if d.Healthy || d.Degraded || d.Maintenance {
				continue
			}
			next[holding.UUID] = cmp.Or(o[holding.UUID], now)
			if now.Sub(next[holding.UUID]) < timeout {
				continue
			}
			c := evictionCandidate{task: grant.Nomad.Task}
			c.reason = fmt.Sprintf("%s is unhealthy (%s)", d.Device, d.Problem)
			if !present {
				c.reason = fmt.Sprintf("device %s is no longer on this host", holding.UUID)
			} else if d.Pool == "" {
				c.failedIDs = d.OfferFor(grant.Swappable).ShareIDs()
			}
			candidates = append(candidates, c)
		}
	}
	return next, candidates
}

// rescheduleFailed has Nomad replace the allocations on failed devices, while the settings say so.
func (s *Syncer) rescheduleFailed(ctx context.Context) {
	var known outages
	var stopped map[string]bool // by allocation
	wait.Every(ctx, reschedulePeriod, func() {
		settings := s.Settings()
		var candidates []evictionCandidate
		if settings.Node != nil && settings.RescheduleAfter != nil {
			grants, devices := s.grants.State().Grants, s.devices.Snapshot().Devices
			known, candidates = known.review(time.Now(), *settings.RescheduleAfter, grants, devices)
		} else {
			known = nil
		}

		var firstErr error
		earlier := stopped
		stopped = map[string]bool{}
		for _, c := range candidates {
			id := c.task.AllocationID
			if earlier[id] || stopped[id] {
				stopped[id] = true
				continue
			}
			done, err := s.reschedule(ctx, settings.Node, c)
			stopped[id], firstErr = done, cmp.Or(firstErr, err)
		}
		if ctx.Err() == nil && s.moveErr.Set(firstErr) && firstErr != nil {
			s.log.Warn(firstErr.Error())
		}
	})
}

func (s *Syncer) reschedule(ctx context.Context, node *nomadclient.Node, c evictionCandidate) (done bool, err error) {
	err = node.Reschedule(ctx, nomadclient.Task(c.task), c.failedIDs)
	if errors.Is(err, nomadclient.ErrStillHealthy) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("cannot reschedule job %q, whose %s: %w", c.task.Job, c.reason, err)
	}
	s.log.Warn("stopped an allocation so that Nomad reschedules it",
		"allocation", c.task.AllocationID, "job", c.task.Job, "reason", c.reason)
	return true, nil
}
