package hypervisor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/census"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	"github.com/prorata-gpu/prorata/hypervisor/internal/enforce"
	"github.com/prorata-gpu/prorata/hypervisor/internal/foreign"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/membership"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// proofLimit gives up on a process whose memory cannot be read, so that it shields no other.
const proofLimit = 2 * time.Second

// findings is what the enforcer last saw on a device.
type findings struct {
	tenants           []enforce.Tenant
	breaches          []api.Breach
	unattributedBytes uint64
	foreign           foreign.Memory          // the part of that which is surely no tenant's
	activity          map[int]device.Activity // by the driver's numbers; nil if it does not tell
	resting           bool                    // the look was left out, and this is an earlier one's
	strays            device.Amount           // slices that no grant has
	err               error                   // why it has seen nothing for some time
}

// enforce holds a device's last count against the grants, for tenants that go round the stub.
func (h *Hypervisor) enforce(ctx context.Context, d device.Device, w *watched) (found findings) {
	rule := h.settings().Enforcement
	found.tenants, found.unattributedBytes = h.tenants(ctx, d, w, w.count, false)
	if rule.Action == device.ActionOff {
		return found
	}
	for _, breach := range w.stopwatch.Sample(time.Now(), rule.Grace, found.tenants) {
		described := describeBreach(d, breach)
		if rule.Action == device.ActionKill {
			err := h.kill(ctx, d, w, breach)
			if err == nil {
				w.stopwatch.Restart(breach.Tenant)
				continue
			}
			described.Message += fmt.Sprintf("; it cannot be killed: %v", err)
		} else {
			described.Message += "; stop it, or set the enforcer's action to kill"
		}
		if breach.New {
			h.log.Warn(described.Message)
			h.noteEnforced(described)
		}
		found.breaches = append(found.breaches, described)
	}
	return found
}

// tenants attributes a count to grants, and returns what is left over.
func (h *Hypervisor) tenants(ctx context.Context, d device.Device, w *watched, count census.Count, anew bool) ([]enforce.Tenant, uint64) {
	processes := make([]process.Identity, len(count.Holders))
	for i, holder := range count.Holders {
		processes[i] = holder.Identity
	}
	knownGrants := sync.OnceValue(h.knownGrants)
	grants := w.roll.Call(time.Now(), processes, anew, func(p process.Identity) []string {
		known := knownGrants()
		ids, _ := deadline.Within(ctx, &h.proofs, fmt.Sprint(d.UUID, " ", p.PID), proofLimit, func() ([]string, error) {
			return membership.Prove(p, h.folders, known), nil
		})
		return ids
	})
	members, unattributed := make([]enforce.Member, len(grants)), count.UnknownBytes
	for i, holder := range count.Holders {
		if members[i] = (enforce.Member{Holder: holder, Grants: grants[i]}); len(grants[i]) == 0 {
			unattributed += holder.Bytes
		}
	}
	// The ledger is read last, so that a grant which has just been made does not pass for an ended one.
	return enforce.Tenants(d.UUID, members, h.grants(), h.settings().Enforcement.ToleranceBytes), unattributed
}

// kill takes nothing on trust from earlier samples: it counts and proves again, and acts on that.
func (h *Hypervisor) kill(ctx context.Context, d device.Device, w *watched, breach enforce.Breach) error {
	count, err := h.devices.Recount(ctx, d.UUID)
	if err != nil {
		return fmt.Errorf("count the device's processes again: %w", err)
	}
	tenants, _ := h.tenants(ctx, d, w, count, true)
	at := slices.IndexFunc(tenants, breach.Overlaps)
	if at < 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	breach.Tenant = tenants[at]
	described := describeBreach(d, breach)
	for _, victim := range breach.Victims() {
		if killed, failure := victim.Kill(); killed {
			described.KilledPIDs = append(described.KilledPIDs, victim.PID)
		} else if failure != nil {
			err = fmt.Errorf("pid %d: %w", victim.PID, failure)
		}
	}
	if len(described.KilledPIDs) > 0 {
		described.Message += fmt.Sprintf("; killed %s at %s", describePIDs(described.KilledPIDs), time.Now().UTC().Format(time.RFC3339))
		h.log.Warn(described.Message)
		h.noteEnforced(described)
		h.mu.Lock()
		defer h.mu.Unlock()
		h.kills.add(time.Now(), described)
	}
	return err
}

func (h *Hypervisor) knownGrants() []ledger.Grant {
	h.mu.Lock()
	defer h.mu.Unlock()
	return append(h.ended.list(time.Now()), h.ledger.Grants()...)
}

// inUse reports whether a live process is on a grant, through the stub or round it.
func (h *Hypervisor) inUse(grant ledger.Grant) bool {
	if h.folders.InUse(grant) {
		return true
	}
	found := h.findings()
	return slices.ContainsFunc(grant.Holdings, func(holding ledger.Holding) bool {
		return slices.ContainsFunc(found[holding.UUID].tenantOf(grant.ID).Holders, func(p census.Holder) bool { return !p.Exited() })
	})
}

func (f findings) tenantOf(id string) enforce.Tenant {
	for _, t := range f.tenants {
		if slices.Contains(t.Grants, id) {
			return t
		}
	}
	return enforce.Tenant{}
}

func describeBreach(d device.Device, breach enforce.Breach) api.Breach {
	described := api.Breach{
		Grants: breach.Grants, DeviceUUID: d.UUID, UsedBytes: breach.UsedBytes, LimitBytes: breach.LimitBytes, Since: breach.Since.UTC(),
	}
	for _, holder := range breach.Holders {
		described.PIDs = append(described.PIDs, holder.PID)
	}
	why := "over its limit of " + bytesize.Format(breach.LimitBytes)
	if breach.Ended {
		why = "after its grant has ended"
	} else if breach.LimitBytes == 0 {
		why = "where it has been granted nothing"
	}
	described.Message = fmt.Sprintf("the tenant of grant %s (%s) holds %s of %s, %s",
		strings.Join(breach.Grants, ", "), describePIDs(described.PIDs), bytesize.Format(breach.UsedBytes), d, why)
	return described
}

func describePIDs(pids []int) string {
	const most = 8
	text := "pid " + strings.ReplaceAll(strings.Trim(fmt.Sprint(pids[:min(len(pids), most)]), "[]"), " ", ", ")
	if len(pids) > most {
		text += fmt.Sprintf(" and %d more", len(pids)-most)
	}
	return text
}
