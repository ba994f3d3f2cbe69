package dashboard

import (
	"fmt"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

func TestConditions(t *testing.T) {
	type summary = grantsummary.Summary
	now := time.Unix(1e9, 0)
	using := func(percent uint64) summary { return summary{MemoryLimitBytes: 100, MemoryUsedBytes: &percent} }
	event := func(kind api.EventKind, age time.Duration) []api.Event {
		return []api.Event{{Kind: kind, Time: now.Add(-age)}}
	}
	for name, test := range map[string]struct {
		row                  Row
		unhealthy, throttled bool
		want                 string
	}{
		"healthy":        {row: Row{Summary: using(94)}, want: "[]"},
		"at its limit":   {row: Row{Summary: using(95)}, want: "[{at_limit warning}]"},
		"over its limit": {row: Row{Summary: using(101)}, want: "[{over_limit critical}]"},
		"a sum":          {row: Row{Aggregate: true, Summary: using(99)}, unhealthy: true, want: "[]"},
		"throttled":      {throttled: true, want: "[{throttled notice}]"},
		"paused on a failed GPU": {
			row: Row{Summary: summary{Paused: true}}, unhealthy: true, throttled: true,
			want: "[{device_unhealthy critical} {paused warning}]",
		},
		"killed just now": {
			row:  Row{Summary: summary{Kills: 1, Violations: 1, Events: event(api.EventKill, time.Minute)}},
			want: "[{killed critical}]",
		},
		"out of memory long ago": {
			row:  Row{Summary: summary{Paused: true, OOMErrors: 1, Events: event(api.EventOutOfMemory, 2*time.Hour)}},
			want: "[{paused warning} {out_of_memory notice}]",
		},
		"failed before its GPU did": {
			row: Row{Failed: true, Summary: summary{Ended: now}}, unhealthy: true, want: "[{failed critical}]",
		},
	} {
		if got := fmt.Sprint(test.row.conditions(now, test.unhealthy, test.throttled, false)); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestManyShortJobsDoNotHideOneThatRanOutOfMemory(t *testing.T) {
	now := time.Unix(1e9, 0)
	rows := []Row{
		{ID: "expired", Summary: grantsummary.Summary{Ended: now.Add(-EndedRetention), OOMErrors: 1}},
		{ID: "failed", Summary: grantsummary.Summary{Ended: now.Add(-time.Hour), OOMErrors: 1}},
		{ID: "active"},
	}
	for range 3 * MaxEnded {
		rows = append(rows, Row{Summary: grantsummary.Summary{Ended: now}})
	}
	kept := limitEnded(rows, now)
	if len(kept) != MaxEnded+2 || kept[0].ID != "active" || kept[len(kept)-1].ID != "failed" {
		t.Errorf("%d rows are kept, from %q to %q", len(kept), kept[0].ID, kept[len(kept)-1].ID)
	}
}
