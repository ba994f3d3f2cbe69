// Package slicer makes the hardware's slices match the grants, whenever the hypervisor is killed.
//
// It chooses a slice's ID itself and writes that down before it asks the vendor. So it can always
// tell its own slices from those of the host's owner, and destroys no other.
package slicer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// callLimit leaves a caller on the control socket time to hear of it.
const callLimit = 8 * time.Second

// ErrOccupied means that slices which no grant has are in the way.
var ErrOccupied = errors.New("slices that no grant has are in the way")

// Keeper is safe for concurrent use.
type Keeper struct {
	vendors sync.Map // of device.Slicer, by name
	grants  func() []ledger.Grant
	journal *journal
	log     *slog.Logger
	calls   deadline.Calls
	turns   sync.Map // of *sync.Mutex, by UUID; held from a listing to the last change made on it

	mu   sync.Mutex
	seen map[string]survey
}

// survey is what a device had after the last pass over it.
type survey struct {
	slices []device.Slice
	// strayShares are held by slices that no grant has: the owner's, and ours that will not go.
	strayShares int
	trouble     error
}

// Open reads the record in a state folder. The function grants returns those that are live.
func Open(dir string, vendors []device.Vendor, grants func() []ledger.Grant, log *slog.Logger) (*Keeper, error) {
	k := &Keeper{grants: grants, log: log, seen: map[string]survey{}}
	k.SetVendors(vendors)
	var err error
	k.journal, err = openJournal(dir)
	return k, err
}

// SetVendors replaces the vendors of the same names.
func (k *Keeper) SetVendors(vendors []device.Vendor) {
	for _, vendor := range vendors {
		if slicer, ok := vendor.(device.Slicer); ok {
			k.vendors.Store(vendor.Name(), slicer)
		}
	}
}

func (k *Keeper) vendor(d device.Device) device.Slicer {
	vendor, _ := k.vendors.Load(d.Vendor)
	return vendor.(device.Slicer)
}

func (k *Keeper) lock(d device.Device) (unlock func()) {
	turn, _ := k.turns.LoadOrStore(d.UUID, &sync.Mutex{})
	turn.(*sync.Mutex).Lock()
	return turn.(*sync.Mutex).Unlock
}

// call does not give up with its caller, and after a call that hangs it fails until that has
// returned. So no listing is made while a slice may yet appear or go.
func call[T any](k *Keeper, d device.Device, work func(device.Slicer) (T, error)) (T, error) {
	return deadline.Within(context.Background(), &k.calls, d.UUID, callLimit, func() (T, error) { return work(k.vendor(d)) })
}

func (k *Keeper) change(d device.Device, r record, work func(device.Slicer, device.Device, device.Slice) error) error {
	_, err := call(k, d, func(vendor device.Slicer) (any, error) { return nil, work(vendor, d, r.Slice) })
	return err
}

// Tend destroys our slices whose grants have ended, and makes again those that a reboot has taken
// from live ones. What fails is tried again by the next call.
func (k *Keeper) Tend(d device.Device) {
	defer k.lock(d)()
	_, _ = k.tend(d) // Troubles has the error
}

// tend returns an error if the device cannot be listed. The caller holds the device's turn.
func (k *Keeper) tend(d device.Device) (survey, error) {
	present, err := call(k, d, func(vendor device.Slicer) ([]device.Slice, error) { return vendor.Slices(d) })
	if err != nil {
		k.publish(d, survey{strayShares: k.StrayShares(d.UUID), trouble: err})
		return survey{}, err
	}
	live, troubles := map[string]bool{}, []error{}
	for _, grant := range k.grants() {
		live[grant.ID] = true
		if at := grant.Position(d.UUID); at >= 0 && grant.Holdings[at].Slice != nil {
			present, err = k.keep(d, record{grant.ID, d.UUID, *grant.Holdings[at].Slice}, present)
			troubles = append(troubles, err)
		}
	}
	var held []record
	for _, r := range k.journal.of(d.UUID) {
		if live[r.Grant] {
			held = append(held, r)
			continue
		}
		present, err = k.discard(d, r, present)
		troubles = append(troubles, err)
	}

	s := survey{slices: present, trouble: errors.Join(troubles...)}
	for _, slice := range present {
		if !slices.ContainsFunc(held, func(r record) bool { return r.describes(slice) }) {
			s.strayShares += slice.Shares
		}
	}
	k.publish(d, s)
	return s, nil
}

// keep sees that a live grant has its slice, under the ID that its tenant was told.
func (k *Keeper) keep(d device.Device, r record, present []device.Slice) ([]device.Slice, error) {
	at := slices.IndexFunc(present, func(slice device.Slice) bool { return slice.ID == r.ID })
	if at >= 0 && !r.describes(present[at]) {
		return present, fmt.Errorf("slice %d of grant %s has been replaced by one of template %q; restart its tenant", r.ID, r.Grant, present[at].Template)
	}
	if err := k.journal.add(r); err != nil || at >= 0 {
		return present, err
	}
	if err := k.change(d, r, device.Slicer.CreateSlice); err != nil {
		return present, fmt.Errorf("slice %d of grant %s is gone: %w", r.ID, r.Grant, err)
	}
	k.log.Warn("made a slice again that had gone", "grant", r.Grant, "slice", r.ID, "device", d.Label())
	return append(present, r.Slice), nil
}

func (k *Keeper) discard(d device.Device, r record, present []device.Slice) ([]device.Slice, error) {
	if at := slices.IndexFunc(present, r.describes); at >= 0 {
		if err := k.change(d, r, device.Slicer.DestroySlice); err != nil {
			return present, fmt.Errorf("grant %s has ended, and its slice stays until this is mended: %w", r.Grant, err)
		}
		k.log.Info("destroyed a slice", "grant", r.Grant, "slice", r.ID, "device", d.Label())
		present = slices.Delete(present, at, at+1)
	}
	return present, k.journal.remove(r)
}

// Make readies a size of a device for a grant that is already live. It returns nil for the whole
// device. After an error the caller ends the grant, and Tend removes what may be left.
func (k *Keeper) Make(grant string, d device.Device, size device.Template) (*device.Slice, error) {
	defer k.lock(d)()
	s, err := k.tend(d)
	if err != nil {
		return nil, err
	}
	taken := 0
	for _, slice := range s.slices {
		taken += slice.Shares
	}
	if taken+size.Shares > d.Slicing.Shares {
		return nil, errors.Join(ErrOccupied, s.trouble)
	}
	if size.Name == "" {
		return nil, nil
	}

	records := k.journal.of(d.UUID)
	at := slices.IndexFunc(d.Slicing.IDs, func(id int) bool {
		return !slices.ContainsFunc(s.slices, func(slice device.Slice) bool { return slice.ID == id }) &&
			!slices.ContainsFunc(records, func(r record) bool { return r.ID == id })
	})
	if at < 0 {
		return nil, fmt.Errorf("%w: every id is taken", ErrOccupied)
	}
	r := record{grant, d.UUID, device.Slice{ID: d.Slicing.IDs[at], Template: size.Name, Shares: size.Shares}}
	if err := k.journal.add(r); err != nil {
		return nil, err
	}
	if err := k.change(d, r, device.Slicer.CreateSlice); err != nil {
		return nil, err
	}
	return &r.Slice, nil
}

// Edits turns a device's edits into those for its slice.
func (k *Keeper) Edits(d device.Device, whole device.Edits, slice device.Slice) device.Edits {
	return k.vendor(d).SliceEdits(d, whole, slice)
}

func (k *Keeper) publish(d device.Device, s survey) {
	if s.trouble != nil {
		s.trouble = fmt.Errorf("%s: %w", d, s.trouble)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if s.trouble != nil && fmt.Sprint(k.seen[d.UUID].trouble) != s.trouble.Error() {
		k.log.Warn(s.trouble.Error())
	}
	k.seen[d.UUID] = survey{strayShares: s.strayShares, trouble: s.trouble}
}

// StrayShares returns how much of a device is held by slices that no grant has.
func (k *Keeper) StrayShares(uuid string) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.seen[uuid].strayShares
}

// Troubles returns what the last pass over each device could not do.
func (k *Keeper) Troubles() (warnings []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, uuid := range slices.Sorted(maps.Keys(k.seen)) {
		if trouble := k.seen[uuid].trouble; trouble != nil {
			warnings = append(warnings, trouble.Error())
		}
	}
	return warnings
}
