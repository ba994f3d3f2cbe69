package enforcer

import (
	"slices"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// account is a process's slot for the device in one grant.
type account struct {
	grantID string
	grantdir.Slot
}

// accountsByPID has each process's accounts, with the oldest grant's first.
type accountsByPID map[int][]account

// untrackedCharge is a new figure for an account's untracked memory.
type untrackedCharge struct {
	account
	untrackedBytes uint64
}

// untrackedTracker works out how much memory a driver has taken for each process of one device without any call
// that the stub could see. It does no I/O, and its zero value is ready for use.
//
// A process goes on allocating while it is measured, and gets the benefit of every doubt: a charge that is too
// high would stay, and one that is lowered would make free memory grow with no call by the process.
type untrackedTracker struct {
	last map[process.Identity]untrackedSample
}

type untrackedSample struct {
	accounts []account
	bytes    uint64
}

// sample takes a count, with the accounts as they were before and after it. It returns the charges that this
// sample and the last one agree on.
func (t *untrackedTracker) sample(before accountsByPID, count processCount, after accountsByPID) []untrackedCharge {
	var charges []untrackedCharge
	next := map[process.Identity]untrackedSample{}
	for _, holder := range count.holders {
		accounts := before[holder.PID]
		if !sameEpoch(accounts, after[holder.PID]) {
			continue
		}
		now := untrackedSample{accounts, untracked(holder.Bytes, accounts, after[holder.PID])}
		if now.bytes == 0 {
			continue
		}
		next[holder.Identity] = now
		last := t.last[holder.Identity]
		agreed := min(last.bytes, now.bytes)
		if sameEpoch(last.accounts, accounts) && agreed > accounts[0].UntrackedBytes {
			charges = append(charges, untrackedCharge{accounts[0], agreed})
		}
	}
	t.last = next
	return charges
}

// cover reports whether the accounts from before a count already have all that it found. Later ones then cannot
// lead to a charge, and need not be read.
func (a accountsByPID) cover(count processCount) bool {
	hasUntracked := func(h Holder) bool { return untracked(h.Bytes, a[h.PID], a[h.PID]) > 0 }
	return !slices.ContainsFunc(count.holders, hasUntracked)
}

func sameEpoch(a, b []account) bool {
	return slices.EqualFunc(a, b, func(a, b account) bool {
		return a.grantID == b.grantID && a.Index == b.Index && a.Epoch == b.Epoch
	})
}

// untracked returns what was measured beyond the most that the process had charged meanwhile.
func untracked(measured uint64, before, after []account) uint64 {
	var in, out uint64
	for i := range before {
		in, out = in+after[i].VisibleCharged, out+before[i].VisibleCredited
	}
	if in == 0 {
		return 0 // it keeps no account of this device
	}
	// The totals may wrap round, and those of a grant that has ended are missing.
	charged := uint64(max(int64(in-out), 0))
	return measured - min(measured, charged)
}
