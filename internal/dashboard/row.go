package dashboard

import (
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

// The table lists the tenants that ended within EndedRetention: at most MaxEnded that had memory trouble, and as many
// that had none.
const (
	EndedRetention = 24 * time.Hour
	MaxEnded       = 100
)

const (
	// recentEvent is how long an out-of-memory error, a kill or a failure needs attention.
	recentEvent = time.Hour
	// nearLimit is the part of its memory limit from which a tenant counts as being at the limit.
	nearLimit = 0.95
)

// Row is one tenant in the dashboard's table: a grant, with all of its devices. It never has a command's arguments.
type Row struct {
	// ID is stable for the tenant's life, and appears in links.
	ID   string `json:"id"`
	Name string `json:"name"`
	// DeviceIDs are those of the snapshot's devices. A pool is listed once, however many of its devices are held. The
	// list is empty until the hypervisor has chosen the devices of a pool that is shown one by one.
	DeviceIDs []string `json:"device_ids"`
	// Aggregate marks the sum of tenants that cannot be shown separately, and Members is their number.
	Aggregate bool `json:"aggregate,omitempty"`
	Members   int  `json:"members,omitempty"`
	grantsummary.Summary

	PID       int    `json:"pid,omitempty"`
	User      string `json:"user,omitempty"`
	Container string `json:"container,omitempty"`
	Group     string `json:"group,omitempty"`
	// Failed means that Nomad reports the allocation as failed or lost.
	Failed   bool     `json:"failed,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Color, an index into the palette, and Conditions, most severe first, are filled in by the handler.
	Color      int         `json:"color"`
	Conditions []Condition `json:"conditions,omitempty"`
	// Details are sent only with the tenant's own view.
	Details Details `json:"details,omitzero"`
}

// Details are the facts about a tenant that the table does not show.
type Details struct {
	QoS       string `json:"qos,omitempty"`
	Requested string `json:"requested,omitempty"`
	Enforcer  string `json:"enforcer,omitempty"`
}

// Condition is something about a tenant that should stand out. The browser code has the text for each kind.
type Condition struct {
	Kind  string `json:"kind"`
	Level Level  `json:"level"`
}

// Level is the severity of a condition. Critical and Warning need attention.
type Level string

// The levels, most severe first.
const (
	Critical Level = "critical"
	Warning  Level = "warning"
	Notice   Level = "notice"
)

func (r Row) active() bool { return r.Ended.IsZero() }

// conditions takes whether one of the tenant's devices is unhealthy, and whether it was throttled, or slowed by
// swapping, just now.
func (r Row) conditions(now time.Time, onUnhealthyDevice, throttled, slowed bool) (found []Condition) {
	add := func(applies bool, kind string, level Level) {
		if applies {
			found = append(found, Condition{kind, level})
		}
	}
	var used float64
	if r.MemoryUsedBytes != nil && r.MemoryLimitBytes > 0 && !r.Aggregate {
		used = float64(*r.MemoryUsedBytes) / float64(r.MemoryLimitBytes)
	}
	add(r.Kills > 0, "killed", r.levelOf(api.EventKill, now))
	add(r.OOMErrors > 0, "out_of_memory", r.levelOf(api.EventOutOfMemory, now))
	add(r.Violations > 0 && r.Kills == 0 && used <= 1, "violation", r.levelOf(api.EventViolation, now))
	add(r.Failed, "failed", levelAt(r.Ended, now))
	if r.active() {
		add(onUnhealthyDevice && !r.Aggregate, "device_unhealthy", Critical)
		add(used > 1, "over_limit", Critical)
		add(r.Paused, "paused", Warning)
		add(used >= nearLimit && used <= 1, "at_limit", Warning)
		add(len(r.Warnings) > 0, "warning", Warning)
		add(slowed && !r.Paused, "swap_slowed", Warning)
		add(throttled && !r.Paused, "throttled", Notice)
		add(r.swapCondition() != "", r.swapCondition(), Notice)
	}
	order := []Level{Critical, Warning, Notice}
	slices.SortStableFunc(found, func(a, b Condition) int {
		return slices.Index(order, a.Level) - slices.Index(order, b.Level)
	})
	return found
}

// levelOf rates a kind of event by its last occurrence. If that is not known, it may be as late as the tenant's end.
func (r Row) levelOf(kind api.EventKind, now time.Time) Level {
	for _, event := range slices.Backward(r.Events) {
		if event.Kind == kind {
			return levelAt(event.Time, now)
		}
	}
	return levelAt(r.Ended, now)
}

// levelAt takes the zero time to mean now.
func levelAt(moment, now time.Time) Level {
	if moment.IsZero() || now.Sub(moment) < recentEvent {
		return Critical
	}
	return Notice
}

// limitEnded returns the active rows, followed by the ended ones that the table lists, newest first.
func limitEnded(rows []Row, now time.Time) []Row {
	kept := slices.DeleteFunc(slices.Clone(rows), func(r Row) bool { return !r.active() })
	ended := slices.DeleteFunc(slices.Clone(rows), Row.active)
	slices.SortStableFunc(ended, func(a, b Row) int { return b.Ended.Compare(a.Ended) })
	counts := map[bool]int{}
	for _, r := range ended {
		if troubled := r.OOMErrors+r.Violations > 0; now.Sub(r.Ended) < EndedRetention && counts[troubled] < MaxEnded {
			counts[troubled]++
			kept = append(kept, r)
		}
	}
	return kept
}
