package hypervisor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func TestOnlyAllOfADeviceIsWhole(t *testing.T) {
	h := newHost(t)
	whole, nearly := h.grant(ht.GPUBytes-ht.MiB), h.grant(ht.GPUBytes-ht.MiB-1)
	for _, dir := range []string{whole, nearly} {
		ht.Check(t, os.RemoveAll(dir)) // as a reboot does
	}
	h.reopen()
	ht.Equal(t, "whether the first is whole", ht.ReadLimits(whole).Whole, true)
	ht.Equal(t, "the other's limits", ht.ReadLimits(nearly),
		ht.Limits{MemoryBytes: ht.GPUBytes - ht.MiB - 1, ContextBytes: 300 * ht.MiB})
	ht.Equal(t, "the whole grant's use", h.Snapshot().Grants[0].Devices[0].MemoryUsedBytes, 7*ht.MiB)
	ht.Equal(t, "the other's", h.Snapshot().Grants[1].Devices[0].MemoryUsedBytes, 0)
}

// observedVendor calls a function before each discovery.
type observedVendor struct {
	*ht.Vendor
	observe func()
}

func (v observedVendor) Discover() ([]device.Device, error) {
	v.observe()
	return v.Vendor.Discover()
}

func TestDirectoriesAreRestoredBeforeTheFirstScan(t *testing.T) {
	h := newHost(t)
	dir, restored := h.grant(ht.GiB), false
	ht.Check(t, os.RemoveAll(dir))
	h.options.Vendors = []device.Vendor{observedVendor{h.vendor, func() { restored = ht.Exists(dir) }}}
	h.reopen()
	ht.Equal(t, "whether the directory was there when the driver was first called", restored, true)
}

func TestTheFirstSampleComesBeforeTheFirstSweep(t *testing.T) {
	h, launcher := newHost(t), ht.StartChild(t)
	r := ht.Must(h.allocator.Reserve(t.Context(), allocator.Caller{PID: launcher.PID}, api.Request{Shares: 9}, h.nomad))
	// This process has no stub, so only the driver can show that the grant is in use.
	bypasser := ht.StartChild(t, ht.Variable(r.Grant.ID, r.Edits))
	h.vendor.Hold(device.Process{PID: bypasser.PID, MemoryBytes: ht.GiB})
	launcher.Stop()
	ht.Equal(t, "the number of grants after a restart", len(h.reopen().allocator.State().Grants), 1)
	tenants, err := RunningTenants()
	ht.Check(t, err)
	ht.Equal(t, "the grant's process", tenants[r.Grant.ID][0], bypasser.PID)

	bypasser.Stop()
	ht.Equal(t, "their number once the process has exited", len(h.reopen().allocator.State().Grants), 0)
}

func TestADamagedStateFileStopsTheStartAndIsNamed(t *testing.T) {
	for _, name := range []string{"ledger.json", "cordons.json", "maintenance.json", "slices.json"} {
		h := newHost(t)
		h.Close()
		ht.Check(t, os.WriteFile(filepath.Join(h.home.StateDir, name), []byte("{"), 0o600))
		_, err := Open(t.Context(), h.options)
		ht.Contains(t, "the error", err, name)
	}
	_, err := Open(t.Context(), Options{})
	ht.Contains(t, "the error with no home", err, "Options.Home")
}

func TestAHomeIsOneHypervisorsAlone(t *testing.T) {
	dir := ht.TempDir(t)
	claim := func(state, socket, sockets string) (*Home, error) {
		return ClaimApart(filepath.Join(dir, state), filepath.Join(dir, socket), filepath.Join(dir, sockets))
	}
	first := ht.Must(claim("state", "run/a.sock", "sockets"))
	for what, paths := range map[string][3]string{
		"state directory":   {"state", "run/b.sock", "other"},
		"control socket":    {"other", "run/a.sock", "other"},
		"grants' directory": {"other", "elsewhere/a.sock", "sockets"},
	} {
		_, err := claim(paths[0], paths[1], paths[2])
		ht.Contains(t, "the error for the same "+what, err, "another hypervisor is using it")
	}
	_, err := claim("other", strings.Repeat("x", 108), "other")
	ht.Contains(t, "the error for a long path", err, "107 bytes")

	ht.Check(t, first.Close())
	ht.Check(t, ht.Must(claim("state", "run/a.sock", "sockets")).Close())
}

func TestDiscoverAppliesAPolicyWithNoState(t *testing.T) {
	vendor := ht.NewVendor(ht.GPU(0), ht.GPU(1))
	vendor.Edit(func(h *ht.Hardware) { h.Faults["GPU-1"] = os.ErrDeadlineExceeded })
	discover := func(rule device.Rule) ([]device.Offer, []string, error) {
		return Discover(t.Context(), []device.Vendor{vendor}, device.Policy{Rules: []device.Rule{rule}})
	}
	offers, _, err := discover(device.Rule{Shares: 8})
	ht.Check(t, err)
	ht.Equal(t, "the shares", offers[0].Shares, 8)
	ht.Equal(t, "the health", [2]bool{offers[0].Healthy, offers[1].Healthy}, [2]bool{true, false})
	_, _, err = discover(device.Rule{ShareSize: "1TiB"})
	ht.Contains(t, "the error for a rule that does not fit", err, "less than one share")
}

func TestAGrantThatEndsRightAfterAStartIsChargedForTheDowntime(t *testing.T) {
	h := newHost(t)
	h.grant(ht.GiB)
	id, stopped := h.Snapshot().Grants[0].ID, time.Now()
	ht.Check(t, h.reopen().allocator.Release(self, id))
	ht.Equal(t, "whether it ended after the stop", h.meter.Histories(id)[0].Ended.After(stopped), true)
}

func TestAGrantThatTheStatusNoLongerShowsCannotBeHandedOn(t *testing.T) {
	h := newHost(t) // it does not run, so nothing sweeps
	for name, use := range map[string]func(id string, b api.Binding) error{
		"provision": func(_ string, b api.Binding) error {
			_, _, err := h.allocator.Provision(b)
			return err
		},
		"freeze": func(id string, _ api.Binding) error {
			_, err := h.allocator.SetFrozen(self, id, true)
			return err
		},
	} {
		owner := ht.StartChild(t)
		caller := allocator.Caller{PID: owner.PID}
		r := ht.Must(h.allocator.Reserve(t.Context(), caller, api.Request{Shares: 9}, h.nomad))
		owner.Stop()
		ht.Equal(t, "the number of grants in the status", len(h.Snapshot().Grants), 0)
		binding := api.Binding{Container: api.Container{ID: "c"}, Variables: []string{ht.Variable(r.Grant.ID, r.Edits)}}
		ht.ErrorIs(t, name, use(r.Grant.ID, binding), api.ErrNotFound)
	}
}
