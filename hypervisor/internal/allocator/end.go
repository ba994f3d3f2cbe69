package allocator

import (
	"slices"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// Release ends a grant for its owner, or for an administrator.
func (a *Allocator) Release(from Caller, id string) error {
	end := a.prepareEnd("it was released", hasID(id))
	return a.commit(func(state *ledger.State) (change, error) {
		if _, err := from.ownGrant(state, id); err != nil {
			return change{}, err
		}
		c := end(state)
		c.durability = saveAfter
		return c, nil
	})
}

// EndIf ends the grants that match, and leaves saving to a later change. The condition is checked again under the
// lock, so it must look at nothing but the record. If no grant matches, it takes no lock.
func (a *Allocator) EndIf(reason string, matches func(ledger.Grant) bool) {
	if !slices.ContainsFunc(a.State().Grants, matches) {
		return
	}
	end := a.prepareEnd(reason, matches)
	_ = a.commit(func(state *ledger.State) (change, error) { return end(state), nil }) // it fails only after Close
}

// prepareEnd reads the last counts of the grants that match, before the lock is taken. What it returns gives the
// change that ends those that match under the lock.
func (a *Allocator) prepareEnd(reason string, matches func(ledger.Grant) bool) func(*ledger.State) change {
	final, inUse := map[string][]grantdir.Usage{}, map[string]bool{}
	for _, grant := range a.State().Grants {
		if matches(grant) {
			final[grant.ID], inUse[grant.ID] = a.dirs.Usage(grant), a.dirs.InUse(grant)
		}
	}
	return func(state *ledger.State) (c change) {
		for _, grant := range state.Grants {
			if !matches(grant) {
				continue
			}
			if inUse[grant.ID] {
				a.log.Warn("processes are still using a grant that has ended; "+
					"they keep their GPU memory but cannot allocate more",
					"grant", grant.ID)
			}
			c.end = append(c.end, ending{grant, reason, final[grant.ID]})
		}
		return c
	}
}

func hasID(id string) func(ledger.Grant) bool {
	return func(g ledger.Grant) bool { return g.ID == id }
}

// Reap ends the local grants whose owners have all exited, and have left no process on them.
func (a *Allocator) Reap() {
	a.trackOwners()
	a.EndIf("its command has exited", a.findFinished())
}

// trackOwners gives each owner a pidfd, so that finding out whether it has exited needs no read of /proc.
func (a *Allocator) trackOwners() {
	if state := a.State(); a.tracked.Swap(state) != state {
		a.owners.Track(ownersOf(state.Grants))
	}
}

// findFinished looks for such grants, and returns a condition that is true of their records. It is false once a
// record has other owners than those that were found gone, as it does when its container has just been bound.
func (a *Allocator) findFinished() func(ledger.Grant) bool {
	grants := a.State().Grants
	exited := a.owners.Exited(ownersOf(grants))
	if len(exited) == 0 {
		return func(ledger.Grant) bool { return false }
	}
	ownersGone := func(grant ledger.Grant) bool {
		isRunning := func(owner process.Identity) bool { return !exited[owner] }
		return grant.Process != nil && !slices.ContainsFunc(grant.AppendOwners(nil), isRunning)
	}
	finished := map[string]bool{}
	for _, grant := range grants {
		if ownersGone(grant) && !a.InUse(grant) {
			finished[grant.ID] = true
		}
	}
	return func(grant ledger.Grant) bool { return finished[grant.ID] && ownersGone(grant) }
}

func ownersOf(grants []ledger.Grant) (owners []process.Identity) {
	for i := range grants {
		owners = grants[i].AppendOwners(owners)
	}
	return owners
}

// InUse reports whether a live process is on a grant, with the stub or without. It takes no lock.
func (a *Allocator) InUse(grant ledger.Grant) bool {
	return a.dirs.InUse(grant) || a.sample().HasProcessOf(grant)
}
