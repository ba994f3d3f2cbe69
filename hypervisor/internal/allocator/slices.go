package allocator

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/partition"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

// createSlices has the hardware follow a grant that was just admitted, or else ends the grant. It calls the driver,
// and so comes after the commit that reserves the capacity.
func (a *Allocator) createSlices(ctx context.Context, grant ledger.Grant, ad *admission) (ledger.Grant, error) {
	if grant.HasStub() {
		return grant, nil
	}
	var created []*device.Slice
	for _, holding := range grant.Holdings {
		slice, err := a.createSlice(ctx, grant, holding, ad)
		if err != nil {
			a.abandon(grant, "its vNPU could not be created")
			return grant, err
		}
		created = append(created, slice)
	}

	err := a.commit(func(state *ledger.State) (change, error) {
		current, live := state.Find(grant.ID)
		if !live {
			return change{}, api.ErrNotFound.Errorf("grant %s ended while its vNPU was being created", grant.ID)
		}
		grant = current.Clone()
		for i, slice := range created {
			grant.Holdings[i].Slice = slice
		}
		return change{update: []ledger.Grant{grant}, durability: saveFirst}, nil
	})
	if err != nil {
		a.abandon(grant, "its vNPU could not be recorded")
	}
	return grant, err
}

func (a *Allocator) createSlice(
	ctx context.Context, grant ledger.Grant, holding ledger.Holding, ad *admission,
) (*device.Slice, error) {
	d, ok := a.devices.Snapshot().Devices.Find(holding.UUID)
	if !ok {
		return nil, placement.DeviceGone(holding.UUID, grant.ID)
	}
	for {
		slice, err := a.partitions.Create(grant.ID, d, *holding.Size)
		if err == nil {
			return slice, nil
		}
		class := api.ErrInternal
		if errors.Is(err, partition.ErrOccupied) {
			class = api.ErrNoRoom
		}
		// The task whose shares Nomad has given away may still be on its slice.
		mayWait := class == api.ErrNoRoom && ad.nomad != nil && time.Since(ad.arrived) < drainTimeout
		if !mayWait || !wait.Sleep(ctx, 2*retryPeriod) {
			return nil, class.Errorf("%s: %s", d.Device, strings.ReplaceAll(err.Error(), "\n", ": "))
		}
		// An evicted grant must not take the room that its successor is waiting for.
		if _, live := a.State().Find(grant.ID); !live {
			return nil, errSuperseded
		}
	}
}

// abandon ends a grant that its caller will never be given, and destroys what was made for it.
func (a *Allocator) abandon(grant ledger.Grant, reason string) {
	a.EndIf(reason, hasID(grant.ID))
	_ = a.Save() // SaveErr has the error, and the next sweep tries again
	for _, holding := range grant.Holdings {
		if d, ok := a.devices.Snapshot().Devices.Find(holding.UUID); ok {
			a.partitions.Reconcile(d)
		}
	}
}
