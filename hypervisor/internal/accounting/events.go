package accounting

import (
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

// maxEvents is how many of its latest events a grant's history keeps.
const maxEvents = 8

// addEvent records an event of a grant on one of its devices. It replaces the list, which readers may still hold.
func addEvent(story *api.Story, d api.StoryDevice, event api.Event) {
	event.Shares, event.LimitBytes = d.Shares, d.MemoryBytes
	events := slices.Clone(story.Events)
	isRepeat := func(old api.Event) bool {
		return old.Kind == event.Kind && old.LimitBytes == event.LimitBytes &&
			old.Time.Truncate(time.Minute).Equal(event.Time.Truncate(time.Minute))
	}
	if i := slices.IndexFunc(events, isRepeat); i >= 0 {
		event.Count += events[i].Count
		event.UsedBytes = max(event.UsedBytes, events[i].UsedBytes)
		events = slices.Delete(events, i, i+1)
	}
	story.Events = append(events[max(len(events)+1-maxEvents, 0):], event)
}

func violationEvent(now time.Time, breach api.Breach) api.Event {
	event := api.Event{Time: now, Kind: api.EventViolation, Count: 1, UsedBytes: breach.UsedBytes}
	if killed := len(breach.KilledPIDs); killed > 0 {
		event.Kind, event.Count = api.EventKill, uint64(killed)
	}
	return event
}
