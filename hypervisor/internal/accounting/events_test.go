package accounting

import (
	"fmt"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func TestAGrantsCostIsThatOfItsRecords(t *testing.T) {
	dir := ht.TempDir(t)
	m := open(t, dir, at(0))
	small, large := grant("g1", "job", at(20), 25, 2), grant("g1", "job", at(20), 50, 4)
	begin(m, small)
	m.Observe(at(22), large)
	ht.Check(t, m.Save(at(22)))
	m = open(t, dir, at(23), large)
	m.Observe(at(23), large)
	m.End(at(26), large, "done")

	d := m.Histories("job")[0].Devices[0]
	ht.Equal(t, "the bill", bill(t, m), "map[01job:[150 5] 02job:[100 4]]")
	ht.Equal(t, "the grant's share-hours and cost", fmt.Sprint(d.ShareHours, d.Cost), "250 9")
}

func TestAGrantFromAnOlderReleaseGetsItsCost(t *testing.T) {
	dir := ht.TempDir(t)
	m := open(t, dir, at(0))
	s := grant("g1", "job", at(1), 25, 2)
	begin(m, s)
	m.End(at(3), s, "done")
	m.ended[0].Devices[0].ShareHours, m.ended[0].Devices[0].Cost = 0, 0
	ht.Check(t, m.Save(at(3)))
	ht.Equal(t, "its cost", open(t, dir, at(4)).Histories("job")[0].Devices[0].Cost, 1)
}

func TestEventsAreMergedAndBounded(t *testing.T) {
	m := open(t, ht.TempDir(t), at(0))
	s := grant("g1", "job", at(0), 25, 2)
	begin(m, s)
	for second := range 20 * 60 {
		s.Readings = []Reading{{Refusals: uint64(second + 1)}}
		m.Observe(after(time.Duration(second)*time.Second), s)
	}
	m.End(after(20*time.Minute), s, "done")
	m.Breach(after(21*time.Minute), api.Breach{Grants: []string{"g1"}, DeviceUUID: "GPU-0", KilledPIDs: []int{1, 2}})

	events := m.Histories("job")[0].Events
	ht.Equal(t, "the number of events", len(events), maxEvents)
	ht.Equal(t, "the last minute's errors", events[maxEvents-2], api.Event{
		Time: after(20*time.Minute - time.Second).Time, Kind: api.EventOutOfMemory, Count: 60, Shares: 25,
	})
	ht.Equal(t, "the kill", events[maxEvents-1], api.Event{
		Time: after(21 * time.Minute).Time, Kind: api.EventKill, Count: 2, Shares: 25,
	})
}

func TestRecentKeepsFailuresApartFromOtherEndedGrants(t *testing.T) {
	m := open(t, ht.TempDir(t), at(0))
	for hour, id := range []string{"old-oom", "oom", "a", "b", "c", "excluded"} {
		s := grant(id, id, at(float64(hour)), 1, 0)
		begin(m, s)
		if hour < 2 {
			s.Readings = []Reading{{Refusals: 1}}
		}
		m.End(at(float64(hour)+0.5), s, "done")
	}
	begin(m, grant("active", "active", at(6), 1, 0))
	var ids []string
	for _, s := range m.Recent(at(1).Time, 2, func(s api.Story) bool { return s.ID != "excluded" }) {
		ids = append(ids, s.ID)
	}
	ht.Equal(t, "the recent grants", fmt.Sprint(ids), "[active c b oom]")
}
