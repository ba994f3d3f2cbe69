package hypervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/lostmounts"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// outages remembers since when each device that a task is on has been out of order.
type outages map[string]time.Time

// casualty is a task whose device has been out of order for too long.
type casualty struct {
	task nomadclient.Task
	// failedIDs are those that Nomad must not count on for the replacement. In a pool it does not choose.
	failedIDs []string
	reason    string
}

// review returns the outages as they now are, and the tasks on those that have lasted for patience.
func (o outages) review(now time.Time, patience time.Duration, grants []ledger.Grant, entries []monitor.Entry) (outages, []casualty) {
	next := outages{}
	var casualties []casualty
	for _, grant := range grants {
		if grant.Nomad == nil || grant.Nomad.Task.AllocationID == "" {
			continue
		}
		for _, holding := range grant.Holdings {
			entry := entryOf(entries, holding.UUID)
			if entry.Healthy {
				continue
			}
			next[holding.UUID] = cmp.Or(o[holding.UUID], now)
			if now.Sub(next[holding.UUID]) < patience {
				continue
			}
			c := casualty{task: grant.Nomad.Task, reason: fmt.Sprintf("%s is unhealthy (%s)", entry.Device, entry.Problem)}
			if entry.UUID == "" {
				c.reason = fmt.Sprintf("device %s is no longer on this host", holding.UUID)
			} else if entry.Pool == "" {
				c.failedIDs = entry.ShareIDs()
			}
			casualties = append(casualties, c)
		}
	}
	return next, casualties
}

// rescheduleFailed has Nomad replace the allocations on failed devices, while the settings say so.
func (h *Hypervisor) rescheduleFailed(ctx context.Context) {
	var known outages
	var stopped map[string]bool // by allocation
	every(ctx, probePeriod, func() {
		settings := h.settings()
		var casualties []casualty
		if settings.Nomad != nil && settings.RescheduleAfter != nil {
			known, casualties = known.review(time.Now(), *settings.RescheduleAfter, h.grants(), h.devices.Entries())
		} else {
			known = nil
		}
		var trouble error
		done := map[string]bool{}
		for _, c := range casualties {
			id := c.task.AllocationID
			if done[id] = done[id] || stopped[id]; !done[id] {
				var err error
				done[id], err = h.reschedule(ctx, settings.Nomad, c)
				trouble = cmp.Or(trouble, err)
			}
		}
		stopped = done
		h.mu.Lock()
		defer h.mu.Unlock()
		if trouble != nil && h.moveError == nil && ctx.Err() == nil {
			h.log.Warn(trouble.Error())
		}
		h.moveError = trouble
	})
}

func (h *Hypervisor) reschedule(ctx context.Context, node *nomadclient.Node, c casualty) (done bool, err error) {
	err = node.Reschedule(ctx, c.task, c.failedIDs)
	if errors.Is(err, nomadclient.ErrUninformed) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("cannot move job %q, whose %s: %w", c.task.Job, c.reason, err)
	}
	h.log.Warn("had Nomad reschedule an allocation", "allocation", c.task.AllocationID, "job", c.task.Job, "reason", c.reason)
	return true, nil
}

// replacerOf returns nil if there is no access to Nomad's API.
func replacerOf(node *nomadclient.Node) lostmounts.Replace {
	if node == nil {
		return nil
	}
	return func(ctx context.Context, task nomadclient.Task) error { return node.Reschedule(ctx, task, nil) }
}
