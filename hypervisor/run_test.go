package hypervisor

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

func TestAGrantsLifeThroughTheClient(t *testing.T) {
	t.Parallel()
	h, ctx := newHost(t).run(), t.Context()
	request := api.Request{Shares: 25, Command: "/bin/train --fast", Selector: api.Selector{Use: []string{"1"}}}
	ht.Equal(t, "the planned device", ht.Must(h.client.Place(ctx, request)).Placement.GPUs[0].UUID, "GPU-1")
	r := ht.Must(h.client.Reserve(ctx, request))
	id, dir := r.Grant.ID, ht.DirOf(r.Grant.ID, r.Edits)
	ht.Equal(t, "the owner, as the kernel names it", *r.Grant.Process,
		api.Process{PID: self.PID, UID: self.UID, Command: request.Command})
	ht.Equal(t, "the free shares", ht.Must(h.client.Devices(ctx))[1].FreeShares, 75)

	resized := ht.Must(h.client.Resize(ctx, id, api.Resize{MemoryBytes: ht.GiB, ComputeLimitPercent: 40}))
	ht.Equal(t, "the new memory", resized.Devices[0].MemoryBytes, ht.GiB)
	ht.Equal(t, "whether it is frozen", ht.Must(h.client.Freeze(ctx, id)).Frozen, true)
	h.reopen().run()
	ht.Equal(t, "the limits after a restart", ht.ReadLimits(dir),
		ht.Limits{Frozen: true, MemoryBytes: ht.GiB, ContextBytes: 300 * ht.MiB, ComputeLimit: 400_000})
	ht.Equal(t, "whether it is frozen after a thaw", ht.Must(h.client.Thaw(ctx, id)).Frozen, false)

	ht.Check(t, h.client.Release(ctx, id))
	ht.ErrorIs(t, "a second release", h.client.Release(ctx, id), api.ErrNotFound)
	ht.Equal(t, "the number of grants", len(ht.Must(h.client.Status(ctx)).Grants), 0)
	ht.Equal(t, "the end", ht.Must(h.client.Stories(ctx, id))[0].EndReason, "it was released")
	ht.Equal(t, "the job that is billed", ht.Must(h.client.Usage(ctx, "", ""))[0].Job, "train")
}

func TestAContainersLifeThroughTheClient(t *testing.T) {
	t.Parallel()
	h, ctx, init := newHost(t).run(), t.Context(), ht.StartChild(t)
	container := api.Container{ID: "c0ffee"}
	request := api.Request{MemoryBytes: 3 * ht.GiB, Container: &container, Selector: api.Selector{Vendor: "zeta"}}
	r := ht.Must(h.client.Reserve(ctx, request))
	ht.Contains(t, "what it was rounded to", r.Granted, "slice 100 (half")
	_, err := h.client.Freeze(ctx, r.Grant.ID)
	ht.ErrorIs(t, "freezing a slice", err, api.ErrInvalid)

	binding := api.Binding{Container: container, Variables: []string{ht.Variable(r.Grant.ID, r.Edits)}, PID: init.PID}
	provision := ht.Must(h.client.Provision(ctx, binding))
	ht.Equal(t, "the slice", provision.Edits.Env["SLICE"], "100")
	ht.Equal(t, "the number of withheld nodes", len(provision.Withheld), 3)
	ht.Check(t, h.client.Bind(ctx, binding))
	init.Stop()
	ht.Check(t, h.client.Sweep(ctx))
	ht.Equal(t, "the number of grants", len(h.allocator.State().Grants), 0)
	ht.Eventually(t, "the slice is destroyed", func() bool { return len(ht.Must(h.vendor.Slices(ht.NPU(2)))) == 0 })
}

func TestNomadsGrantEndsWithItsTask(t *testing.T) {
	t.Parallel()
	nomad := ht.StartNomad(t)
	h, ctx := newHost(t, func(o *Options) { o.Nomad = nomad.Node() }).run(), t.Context()
	task := ht.Allocation{
		ID: "train", Namespace: "ml", Driver: "raw_exec", ShareIDs: h.Snapshot().Devices[0].ShareIDs()[:10],
		Meta: map[string]string{"prorata_compute_limit": "30"},
	}
	nomad.Put(task)
	found := ht.Must(h.client.FindTask(ctx, api.TaskQuery{ShareIDs: task.ShareIDs}))
	ht.Equal(t, "the driver", found.Driver, "raw_exec")
	r := ht.Must(h.client.Reserve(ctx, api.Request{ShareIDs: task.ShareIDs}))
	ht.Eventually(t, "the task's meta is applied", func() bool {
		return ht.ReadLimits(ht.DirOf(r.Grant.ID, r.Edits)).ComputeLimit == 300_000
	})
	ht.Contains(t, "the inspection", string(ht.Must(h.client.InspectNomad(ctx))), `"Readable":["default"]`)

	task.Started, task.Ended = r.Grant.Created.Add(1), r.Grant.Created.Add(2)
	nomad.Put(task)
	ht.Eventually(t, "the grant ends", func() bool { return len(h.Snapshot().Grants) == 0 })
	ht.Equal(t, "the tenant", ht.Must(h.client.Stories(ctx, "train"))[0].Tenant.String(), "ml/train/main")
}

func TestATenantThatBypassesTheStubIsKilledAndCharged(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(o *Options) { o.Enforcement.Action = device.ActionKill }).run()
	r := ht.Must(h.client.Reserve(t.Context(), api.Request{MemoryBytes: ht.GiB}))
	bypasser := ht.StartChild(t, ht.Variable(r.Grant.ID, r.Edits))
	h.vendor.Hold(device.Process{PID: bypasser.PID, MemoryBytes: 2 * ht.GiB})
	ht.Eventually(t, "the status shows the kill", func() bool { return h.Snapshot().Devices[0].Kills == 1 })
	ht.Equal(t, "whether the process was killed", bypasser.Stop(), true)
	ht.Equal(t, "the grant's kills", h.Snapshot().Grants[0].Devices[0].Kills, 1)
}

func TestACordonHoldsForLaterGrants(t *testing.T) {
	t.Parallel()
	h, ctx := newHost(t).run(), t.Context()
	named := ht.Must(h.client.Cordon(ctx, api.Cordon{Devices: []string{"0"}, Cordoned: true, Reason: "fan"}))
	ht.Equal(t, "the answer", len(named) == 1 && named[0].Cordoned, true)
	h.reopen().run()
	ht.Equal(t, "the device", ht.Must(h.client.Reserve(ctx, api.Request{Shares: 60})).Grant.Devices[0].UUID, "GPU-1")
	ht.Contains(t, "the refusal", ht.Must(h.client.Place(ctx, api.Request{Shares: 60})).Refusal, "cordoned: fan")
}

func TestAReloadAppliesEverythingOrNothing(t *testing.T) {
	t.Parallel()
	h, ctx := newHost(t).run(), t.Context()
	h.grant(12 * ht.GiB)
	reload := func(rereadErr error, rule device.Rule) error {
		h.editSettings(rereadErr, func(o *Options) {
			o.Policy.Rules, o.SocketGroup = []device.Rule{rule}, new(os.Getegid())
		})
		_, err := h.client.Reload(ctx)
		return err
	}
	mode := func() os.FileMode { return ht.Must(os.Stat(h.home.Socket)).Mode().Perm() }
	for cause, err := range map[string]error{
		"bad YAML":            reload(errors.New("bad YAML"), device.Rule{Shares: 10}),
		"less than one share": reload(nil, device.Rule{ShareSize: "1TiB"}),
		"would no longer fit": reload(nil, device.Rule{Shares: 10, Reserved: 5}),
	} {
		ht.ErrorIs(t, cause, err, api.ErrInvalid)
		ht.Contains(t, "the refusal", err, cause)
	}
	ht.Contains(t, "the warnings", h.Snapshot().Warnings, "cannot reload the configuration")
	ht.Equal(t, "the shares after the refusals", h.Snapshot().Devices[0].Shares, 100)
	ht.Equal(t, "the socket's mode", mode(), 0o600)

	ht.Check(t, reload(nil, device.Rule{Shares: 10}))
	ht.Equal(t, "the number of warnings after a reload", len(h.Snapshot().Warnings), 0)
	ht.Equal(t, "the shares", h.Snapshot().Devices[0].Shares, 10)
	ht.Equal(t, "the socket's mode", mode(), 0o660)
}

func TestMaintenanceKeepsGrantsAndCallsNoDriver(t *testing.T) {
	t.Parallel()
	h, ctx := newHost(t).run(), t.Context()
	h.grant(ht.GiB)
	ht.Check(t, h.client.SetMaintenance(ctx, false))
	h.editSettings(errors.New("bad YAML"), func(*Options) {})
	ht.ErrorIs(t, "maintenance with settings that do not load", h.client.SetMaintenance(ctx, true), api.ErrInvalid)
	h.editSettings(nil, func(*Options) {})

	switchTo := func(on bool, vendor device.Vendor) {
		ht.Check(t, h.client.SetMaintenance(ctx, on))
		ht.Eventually(t, "the hypervisor stops by itself", func() bool { return !ht.Exists(h.home.Socket) })
		ht.ErrorIs(t, "Run", h.stop(), ErrStartAgain)
		h.options.Vendors = []device.Vendor{vendor}
		h.editSettings(nil, func(o *Options) { o.Vendors = h.options.Vendors })
		status := ht.Must(h.reopen().run().client.Status(ctx))
		ht.Equal(t, "whether it is in maintenance", status.Maintenance, on)
		ht.Equal(t, "the devices and grants", [2]int{len(status.Devices), len(status.Grants)}, [2]int{3, 1})
	}
	switchTo(true, struct{ device.Vendor }{}) // any call to this vendor panics
	ht.Must(h.client.Reload(ctx))
	_, err := h.client.Reserve(ctx, api.Request{Shares: 1})
	ht.ErrorIs(t, "a request during maintenance", err, api.ErrNoRoom)
	switchTo(false, h.vendor)
	ht.Must(h.client.Reserve(ctx, api.Request{Shares: 1}))
}

func TestARequestEvictsNoTaskThatNomadStillWants(t *testing.T) {
	t.Parallel()
	nomad := ht.StartNomad(t)
	h, ctx := newHost(t, func(o *Options) { o.Nomad = nomad.Node() }).run(), t.Context()
	ids := h.Snapshot().Devices[0].ShareIDs()[:10]
	task := ht.Allocation{ID: "train", Namespace: "ml", Driver: "raw_exec", ShareIDs: ids}
	nomad.Put(task)
	reserve := func(ids []string) (string, error) {
		r, err := h.client.Reserve(ctx, api.Request{ShareIDs: ids})
		return r.Grant.ID, err
	}
	first := ht.Must(reserve(ids))
	owner := func() ledger.Nomad { return *h.allocator.State().Grants[0].Nomad }
	ht.Eventually(t, "the grant has its task", func() bool {
		return owner().Task.Job == "train" && h.nomad.Following()
	})

	ht.Equal(t, "the grant for the same request again", ht.Must(reserve(ids)), first)
	_, err := reserve(ids[5:])
	ht.ErrorIs(t, "a request for some of its shares", err, api.ErrNoRoom)

	task.Started = time.Now()
	nomad.Put(task)
	ht.Eventually(t, "its task has started", func() bool { return owner().Started })
	_, err = reserve(ids)
	ht.ErrorIs(t, "a request for all of them", err, api.ErrNoRoom)

	nomad.Purge(task.ID) // the listing still has it
	ht.Equal(t, "whether its successor gets a grant of its own", ht.Must(reserve(ids)) != first, true)
}
