package hypervisor

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// maxGrants bounds the ledger and the folders, which requests of a few bytes each would not.
const maxGrants = 8192

// caller is the process at the other end of the control socket.
type caller struct {
	pid, uid int
}

// isAdmin tells root and the hypervisor's own user from members of the socket's group, who may
// touch only grants of their own.
func (c caller) isAdmin() bool {
	return c.uid == 0 || c.uid == os.Geteuid()
}

func randomHex(bytes int) string {
	data := make([]byte, bytes)
	rand.Read(data)
	return hex.EncodeToString(data)
}

// newGrant returns a grant that has an owner and holds nothing yet.
func newGrant(from caller, r api.Request) (ledger.Grant, error) {
	grant := ledger.Grant{ID: randomHex(6), Secret: randomHex(16)}
	if len(r.ShareIDs) > 0 {
		if !from.isAdmin() {
			return grant, api.ErrForbidden.Errorf("only root and the hypervisor's own user may reserve for Nomad")
		}
		grant.Nomad = &ledger.Nomad{ShareIDs: slices.Sorted(slices.Values(r.ShareIDs))}
		return grant, nil
	}
	identity, err := process.Identify(from.pid)
	if err != nil {
		return grant, api.ErrInvalid.Errorf("cannot watch the calling process (%v); the hypervisor must run in the host's pid namespace", err)
	}
	if r.Container != nil {
		if grant.Container, err = recordContainer(*r.Container); err != nil {
			return grant, err
		}
		grant.Container.Owner = true
		r.Command = cmp.Or(r.Command, containerCommand(grant.Container))
	}
	command := strings.ToValidUTF8(r.Command[:min(len(r.Command), maxCommandBytes)], "")
	grant.Process = &ledger.Process{Identity: identity, UID: from.uid, Command: command, Tenant: r.Tenant}
	if r.HasChildren {
		grant.Process.ChildrenSince, err = process.NextTick()
	}
	return grant, err
}

func (h *Hypervisor) reserve(ctx context.Context, from caller, r api.Request) (api.Reservation, error) {
	if err := cmp.Or(validate(r), validateCompute(r)); err != nil {
		return api.Reservation{}, err
	}
	if h.maintenance {
		return api.Reservation{}, api.ErrNoRoom.Errorf(maintenanceNotice)
	}
	grant, err := newGrant(from, r)
	if err != nil {
		return api.Reservation{}, err
	}
	if r, err = h.arrive(r); err != nil {
		return api.Reservation{}, err
	}
	h.endFinished() // a tenant may have exited a moment ago
	reservation, err := h.fulfil(ctx, grant, r)
	if err != nil {
		h.log.Warn("refused a request", "pid", from.pid, "reason", err)
		return api.Reservation{}, err
	}
	h.log.Info("made a grant", "grant", grant.ID, "request", describeRequest(r), "device", reservation.Grant.Devices[0].UUID)
	for _, warning := range reservation.Grant.Warnings {
		h.log.Warn(warning, "grant", grant.ID)
	}
	return reservation, nil
}

// fulfil takes a grant from having an owner to being ready for its tenant.
func (h *Hypervisor) fulfil(ctx context.Context, grant ledger.Grant, r api.Request) (reservation api.Reservation, err error) {
	patience := time.Now().Add(drainTime)
	entries, err := h.admit(ctx, &grant, r, patience)
	for errors.Is(err, errDraining) {
		time.Sleep(100 * time.Millisecond)
		entries, err = h.admit(ctx, &grant, r, patience)
	}
	if err != nil {
		return reservation, err
	}
	if grant, err = h.makeSlices(ctx, grant, entries, patience); err != nil {
		return reservation, err
	}
	reservation.Grant, reservation.Granted = describeGrant(grant, entries), explainSizes(grant, entries)
	reservation.Edits, err = h.editsOf(grant, entries)
	return reservation, err
}

// admit gives a grant its holdings among the devices that it returns, and records it. Until patience
// has passed, the error is errDraining where Nomad had better wait.
func (h *Hypervisor) admit(ctx context.Context, grant *ledger.Grant, r api.Request, patience time.Time) ([]monitor.Entry, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// A caller that has given up may have asked again, and this request must not end that grant.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if grant.Nomad != nil {
		h.endHoldersOf(grant.Nomad.ShareIDs)
	}
	if len(h.ledger.Grants()) >= maxGrants {
		return nil, api.ErrNoRoom.Errorf("this host has %d grants, which is the most", maxGrants)
	}
	entries := withinReach(h.devices.Entries(), r.Container)
	found := obstacles(h.found, entries, r)
	sums, lingering := taken(h.ledger.Grants(), found)
	chosen, why, err := h.place(ctx, r, candidates(entries, sums))
	if errors.Is(err, api.ErrNoRoom) && lingering && grant.Nomad != nil {
		chosen, why, err = h.place(ctx, r, candidates(entries, promised(h.ledger.Grants(), found)))
		if err == nil && time.Now().Before(patience) {
			err = errDraining
		}
	}
	if h.awaitsNews(grant, r, err, patience) {
		err = errDraining
	}
	if err != nil {
		return nil, h.blameStrangers(err, entries)
	}

	grant.Created, grant.QoS = time.Now().UTC(), r.QoS
	for _, c := range chosen {
		grant.Holdings = append(grant.Holdings, c.holding(r))
	}
	if grant.Nomad != nil {
		// The allocation is usually listed by now, and its task then starts with its limit.
		v := judge(*grant, h.claims)
		*grant = withTask(*grant, v.task, v.meta, h.settings().MaxQoS)
	}
	// The folder comes first: one that is not in the ledger is harmless, and cleared at the next start.
	if err := h.folders.Create(*grant); err != nil {
		return nil, err
	}
	if grant.Container != nil && grant.HasStub() {
		h.ledger.Stage(*grant) // a container waits for the disk once, when it is bound
	} else if err := h.ledger.Add(*grant); err != nil {
		return nil, errors.Join(err, h.folders.Remove(*grant))
	}
	h.openSocket(*grant)
	h.beginStory(*grant, entries, r, why)
	return entries, nil
}

// editsOf returns all that a grant's tenant needs. A container asks again each time that it starts.
func (h *Hypervisor) editsOf(grant ledger.Grant, entries []monitor.Entry) (device.Edits, error) {
	if h.maintenance {
		return device.Edits{}, api.ErrNoRoom.Errorf(maintenanceNotice)
	}
	var edits []device.Edits
	for _, holding := range grant.Holdings {
		at := slices.IndexFunc(entries, func(e monitor.Entry) bool { return e.UUID == holding.UUID })
		if at < 0 {
			return device.Edits{}, api.ErrNotFound.Errorf("device %s of grant %s is no longer on this host", holding.UUID, grant.ID)
		}
		if entry := entries[at]; holding.Slice != nil {
			edits = append(edits, h.slices.Edits(entry.Device, entry.Edits, *holding.Slice))
		} else {
			edits = append(edits, entry.CurrentEdits())
		}
	}
	return device.Merge(append(edits, h.folders.Edits(grant))...), nil
}
