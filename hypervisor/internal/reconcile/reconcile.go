// Package reconcile works out how much memory a driver has taken for a process without any call that
// the stub could see. It does no I/O.
//
// The process goes on allocating while it is measured, and every doubt goes its way: a charge that is
// too high would stay, and one that is lowered would make free memory grow under a program's feet.
package reconcile

import (
	"slices"

	"github.com/prorata-gpu/prorata/hypervisor/internal/census"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// Account is a process's slot for the device in one grant.
type Account struct {
	Grant string
	grantdir.Slot
}

// Accounts has each process's accounts by its pid, with the oldest grant's first.
type Accounts map[int][]Account

// Charge is a new figure for an account's late memory.
type Charge struct {
	Account
	HiddenBytes uint64
}

// Device remembers one device's last sample. Its zero value is ready for use.
type Device struct {
	last map[process.Identity]sample
}

type sample struct {
	accounts []Account
	hidden   uint64
}

// Sample takes a count, with the accounts as they were before and after it. It returns the charges
// that this sample and the last one agree on.
func (d *Device) Sample(before Accounts, count census.Count, after Accounts) (charges []Charge) {
	next := map[process.Identity]sample{}
	for _, holder := range count.Holders {
		accounts := before[holder.PID]
		if !sameEpoch(accounts, after[holder.PID]) {
			continue
		}
		now := sample{accounts, hidden(holder.Bytes, accounts, after[holder.PID])}
		if now.hidden == 0 {
			continue
		}
		next[holder.Identity] = now
		last := d.last[holder.Identity]
		if agreed := min(last.hidden, now.hidden); sameEpoch(last.accounts, accounts) && agreed > accounts[0].LateBytes {
			charges = append(charges, Charge{accounts[0], agreed})
		}
	}
	d.last = next
	return charges
}

// Cover reports whether the accounts from before a count already have all that it found. Later
// ones then cannot lead to a charge, and need not be read.
func (a Accounts) Cover(count census.Count) bool {
	return !slices.ContainsFunc(count.Holders, func(p census.Holder) bool { return hidden(p.Bytes, a[p.PID], a[p.PID]) > 0 })
}

func sameEpoch(a, b []Account) bool {
	return slices.EqualFunc(a, b, func(a, b Account) bool { return a.Grant == b.Grant && a.Index == b.Index && a.Epoch == b.Epoch })
}

// hidden returns what was measured beyond the most that the process had charged meanwhile.
func hidden(measured uint64, before, after []Account) uint64 {
	var in, out uint64
	for i := range before {
		in, out = in+after[i].SeenIn, out+before[i].SeenOut
	}
	if in == 0 {
		return 0 // it keeps no account of this device
	}
	// The totals may wrap round, and those of a grant that has ended are missing.
	charged := uint64(max(int64(in-out), 0))
	return measured - min(measured, charged)
}
