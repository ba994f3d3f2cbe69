package partition_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/partition"
)

var (
	errDriver = errors.New("the driver refuses")
	// unmanaged is a slice that the host's owner has made.
	unmanaged = device.Slice{ID: 100, Template: "quarter", Shares: 1}
	half      = ht.NPU(0).Slicing.Templates[1]
)

// host has one NPU, on which there is an unmanaged slice.
type host struct {
	*partition.Manager
	dir    string
	vendor *ht.Vendor
	npu    inventory.Device
	grants []ledger.Grant
}

func newHost(t *testing.T) *host {
	h := &host{dir: ht.TempDir(t), vendor: ht.NewVendor()}
	h.npu = inventory.Device{Offer: device.Offer{Device: ht.NPU(0)}, Driver: h.vendor}
	h.setSlices(unmanaged)
	h.restart()
	return h
}

func (h *host) State() *ledger.State { return &ledger.State{Grants: h.grants} }

func (h *host) restart() {
	h.failOn("")
	h.Manager = ht.Must(partition.Open(h.dir, h, ht.Log()))
	h.Reconcile(h.npu)
}

func (h *host) journalPath() string { return filepath.Join(h.dir, "slices.json") }

func (h *host) setSlices(present ...device.Slice) {
	h.vendor.Edit(func(hardware *ht.Hardware) { hardware.Slices["NPU-0"] = slices.Clone(present) })
}

func (h *host) slices() (text string) {
	h.vendor.Edit(func(hardware *ht.Hardware) { text = fmt.Sprint(hardware.Slices["NPU-0"]) })
	return text
}

func (h *host) failOn(failing string) {
	h.vendor.Edit(func(hardware *ht.Hardware) {
		hardware.OnSlice = func(call string, _ device.Slice) error {
			if call == failing {
				return errDriver
			}
			return nil
		}
	})
}

// create follows the allocator: the grant is live before its slice is made, and then records it.
func (h *host) create(id string, size device.Template) error {
	holdings := []ledger.Holding{{UUID: "NPU-0", Size: &size}}
	h.grants = append(h.grants, ledger.Grant{ID: id, Holdings: holdings})
	slice, err := h.Create(id, h.npu, size)
	holdings[0].Slice = slice
	return err
}

func (h *host) warnings() []string { return h.Warnings(inventory.Devices{h.npu}) }

const onlyUnmanaged, withHalf = "[{100 quarter 1}]", "[{100 quarter 1} {101 half 2}]"

func TestACrashAtAnyStepLeavesOnlyWhatGrantsHave(t *testing.T) {
	// moment is what a crash would leave: the journal, the hardware, and the grants that would outlast it.
	type moment struct {
		name    string
		journal []byte
		slices  []device.Slice
		grants  []ledger.Grant
	}
	h := newHost(t)
	var moments []moment
	record := func(name string) {
		m := moment{name: name}
		m.journal, _ = os.ReadFile(h.journalPath()) // at first there is none
		h.vendor.Edit(func(hardware *ht.Hardware) { m.slices = append(m.slices, hardware.Slices["NPU-0"]...) })
		if len(h.grants) > 0 && h.grants[0].Holdings[0].Slice != nil {
			m.grants = h.grants
		}
		// The crash may also come between the last call to the driver and the journal's next write.
		if len(moments) > 0 && m.grants == nil {
			moments = append(moments, moment{"just " + name, moments[len(moments)-1].journal, m.slices, nil})
		}
		moments = append(moments, m)
	}
	h.vendor.Edit(func(hardware *ht.Hardware) {
		hardware.OnSlice = func(call string, _ device.Slice) error {
			record("before " + call)
			return nil
		}
	})
	ht.Check(t, h.create("a", half))
	record("once it is made")
	h.grants = nil
	h.Reconcile(h.npu)
	record("after destroy")

	for _, m := range moments {
		next := newHost(t)
		if m.journal != nil {
			ht.Check(t, os.WriteFile(next.journalPath(), m.journal, 0o600))
		}
		next.setSlices(m.slices...)
		next.grants = m.grants
		next.restart()
		want := map[bool]string{false: onlyUnmanaged, true: withHalf}[m.grants != nil]
		ht.Equal(t, "the slices after a crash "+m.name, next.slices(), want)
		ht.Equal(t, "the shares that no grant has", next.OrphanShares("NPU-0"), 1)
	}
}

func TestASliceIsInTheJournalBeforeItIsMade(t *testing.T) {
	h := newHost(t)
	ht.BreakWrites(t, h.journalPath())
	ht.Contains(t, "the error", h.create("a", half), "slices.json")
	ht.Equal(t, "the slices", h.slices(), onlyUnmanaged)
}

func TestOnlyOurOwnSlicesAreDestroyed(t *testing.T) {
	h := newHost(t)
	ht.Check(t, h.create("a", half))
	h.setSlices(unmanaged, device.Slice{ID: 101, Template: "quarter", Shares: 1})
	h.Reconcile(h.npu)
	ht.Contains(t, "the warnings", h.warnings(), "101 of grant a was replaced")
	h.grants = nil
	h.Reconcile(h.npu)
	ht.Equal(t, "the slices", h.slices(), "[{100 quarter 1} {101 quarter 1}]")

	h.setSlices(unmanaged, device.Slice{ID: 101, Template: "half", Shares: 2})
	h.restart()
	ht.Equal(t, "the slices once the owner has reused our ID", h.slices(), withHalf)
}

func TestASliceThatARebootTookComesBackUnderItsID(t *testing.T) {
	h := newHost(t)
	ht.Check(t, h.create("a", half))
	h.setSlices()
	h.failOn("create")
	h.Reconcile(h.npu)
	ht.Contains(t, "the warnings", h.warnings(), "101 of grant a is missing")
	h.restart()
	ht.Equal(t, "the slices", h.slices(), "[{101 half 2}]")
}

func TestASliceThatCannotBeDestroyedKeepsItsRoom(t *testing.T) {
	h := newHost(t)
	ht.Check(t, h.create("a", half))
	h.grants = nil
	h.failOn("destroy")
	err := h.create("b", half)
	ht.ErrorIs(t, "the next slice", err, partition.ErrOccupied)
	ht.ErrorIs(t, "its cause", err, errDriver)
	ht.Equal(t, "the shares that no grant has", h.OrphanShares("NPU-0"), 3)

	h.failOn("list")
	ht.ErrorIs(t, "a slice of a device that cannot be listed", h.create("c", half), errDriver)
	h.failOn("")
	ht.Check(t, h.create("d", half))
	ht.Equal(t, "the number of warnings", len(h.warnings()), 0)
	ht.ErrorIs(t, "the whole device", h.create("e", ht.NPU(0).Sizes()[2]), partition.ErrOccupied)
}
