package allocator

import (
	"errors"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

var errClosed = errors.New("the hypervisor is shutting down")

// durability says when a change must be on disk.
type durability int

const (
	// saveLater leaves it to the next change that saves, or to the next sweep. It is for changes that a restarted
	// hypervisor would make again by itself.
	saveLater durability = iota
	// saveAfter takes effect at once, even on a full disk, and is saved before commit returns if that can be done.
	// It is for ending, freezing and thawing, which the grant's limits file remembers until then.
	saveAfter
	// saveFirst takes effect only once it is on disk. It is for changes that promise capacity.
	saveFirst
)

// change is one step from a state to the next. Its zero value changes nothing.
type change struct {
	start      []starting
	update     []ledger.Grant
	end        []ending
	durability durability
}

type starting struct {
	grant         ledger.Grant
	asked, placed string
}

type ending struct {
	grant  ledger.Grant
	reason string
	final  []grantdir.Usage
}

// commit is the one path by which grants change. Under the lock it calls decide, which checks its precondition
// against the current state and returns the change to make. Decide must do no I/O that a tenant can stall.
func (a *Allocator) commit(decide func(*ledger.State) (change, error)) error {
	removable, err := a.commitLocked(decide)
	for _, grant := range removable {
		if err := a.dirs.Remove(grant); err != nil {
			a.log.Error("cannot remove a grant's directory", "grant", grant.ID, "error", err)
		}
	}
	return err
}

// commitLocked returns the ended grants whose directories are no longer needed.
func (a *Allocator) commitLocked(decide func(*ledger.State) (change, error)) (removable []ledger.Grant, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return nil, errClosed
	}
	current := a.store.State()
	c, err := decide(current)
	if err != nil {
		return nil, err
	}

	if len(c.start)+len(c.update)+len(c.end) > 0 {
		next := c.applyTo(current)
		if created, err := a.prepare(c, next); err != nil {
			return created, err
		}
		a.announce(c)
		a.store.Publish(next)
	}
	if c.durability == saveAfter && a.unsaved {
		_ = a.save(a.store.State()) // the change stands, and SaveErr has the error
	}
	if !a.unsaved {
		removable, a.tombstones = a.tombstones, nil
	}
	return removable, nil
}

func (c change) applyTo(current *ledger.State) *ledger.State {
	put := slices.Clone(c.update)
	for _, s := range c.start {
		put = append(put, s.grant)
	}
	var end []ledger.Grant
	for _, e := range c.end {
		end = append(end, e.grant)
	}
	return current.Next(time.Now(), put, end)
}

// prepare does the part of a change that can fail, before anybody sees any of it. With an error, it returns the
// grants whose directories it has created in vain.
func (a *Allocator) prepare(c change, next *ledger.State) (created []ledger.Grant, err error) {
	// A directory comes before its record: one that is not in the ledger is harmless, and goes at the next start.
	for _, s := range c.start {
		if err := a.dirs.Create(s.grant); err != nil {
			return created, err
		}
		created = append(created, s.grant)
	}
	a.unsaved = true
	if c.durability == saveFirst {
		return created, a.save(next)
	}
	return created, nil
}

// announce tells the tenants and the watcher of a change that is now certain.
func (a *Allocator) announce(c change) {
	for _, s := range c.start {
		a.watcher.Started(s.grant, s.asked, s.placed)
	}
	for _, grant := range c.update {
		if err := a.dirs.Update(grant); err != nil {
			a.log.Error("cannot apply a tenant's new limits", "grant", grant.ID, "error", err)
		}
		a.watcher.Changed(grant)
	}
	for _, e := range c.end {
		// The mark comes before the save, so a directory in use whose grant is not in the ledger always has it.
		if err := a.dirs.MarkEnded(e.grant); err != nil {
			a.log.Error("cannot notify a tenant that its grant has ended", "grant", e.grant.ID, "error", err)
		}
		a.tombstones = append(a.tombstones, e.grant)
		a.watcher.Ended(e.grant, e.reason, e.final)
		tenant := e.grant.Describe().Tenant()
		a.log.Info("grant ended", "grant", e.grant.ID, "tenant", tenant.String(), "allocation", tenant.Allocation,
			"reason", e.reason)
	}
}

// save writes a state that is published, or is about to be. After an error the file may hold either that state or
// the one before, so it counts as out of date until a save succeeds.
func (a *Allocator) save(state *ledger.State) error {
	a.savingSince.Store(new(time.Now()))
	err := a.store.Save(state)
	a.savingSince.Store(nil)
	a.saveErr.Report(err, a.log.Error, "cannot save the grant ledger; the copy on disk is out of date")
	a.unsaved = err != nil
	return err
}
