package allocator

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/partition"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

const (
	// maxGrants bounds the ledger and the directories, which requests of a few bytes each would not.
	maxGrants = 8192

	// drainTimeout is how long Nomad's request waits for an evicted task to leave: Nomad's usual kill_timeout and
	// a little more. The shares are Nomad's to give, so after that the grant is made regardless.
	drainTimeout = 6 * time.Second
	// nomadLag is ample for the end of a task to come through Nomad's API.
	nomadLag = time.Second
	// retryPeriod is how often a waiting request is retried. It polls, since what it waits for is mostly the exit
	// of a process that no grant has.
	retryPeriod = 100 * time.Millisecond
)

var (
	errNotYet     = errors.New("the request must wait")
	errSuperseded = api.ErrNoRoom.Errorf("these shares have since been assigned to another task")
)

// Nomad is what is known of the node's allocations.
type Nomad interface {
	// Following reports whether the hypervisor hears of changes to them.
	Following() bool
	// StillWants reports whether Nomad says, when it is asked now, that a grant's task is to run.
	StillWants(context.Context, ledger.Grant) bool
	// Adopter is called when a request for some sorted share IDs arrives. What it returns gives the new grant its
	// task, and that task's settings, as far as they are known. That is called under the lock.
	Adopter(shareIDs []string) func(*ledger.Grant)
}

// Reservation is a new grant, with what its tenant needs.
type Reservation struct {
	Grant ledger.Grant
	Edits device.Edits
}

// admission is a request on its way to becoming a grant.
type admission struct {
	request placement.Request
	// owned is the grant, which has an owner and holds nothing yet.
	owned   ledger.Grant
	arrived time.Time
	// These two are set for Nomad's requests.
	nomad Nomad
	adopt func(*ledger.Grant)
}

// Reserve makes a grant. When it returns one, the grant is on disk; a container's is once it is bound.
func (a *Allocator) Reserve(ctx context.Context, from Caller, r api.Request, nomad Nomad) (Reservation, error) {
	if err := a.devices.Snapshot().CheckOpen(); err != nil {
		return Reservation{}, err
	}
	request, err := a.resolve(r)
	if err != nil {
		return Reservation{}, err
	}
	ad := &admission{request: request, arrived: time.Now()}
	ad.owned, err = newGrant(from, r)
	if err != nil {
		return Reservation{}, err
	}
	if owner := ad.owned.Nomad; owner != nil {
		ad.nomad, ad.adopt = nomad, nomad.Adopter(owner.ShareIDs)
	}

	grant, err := a.obtain(ctx, ad)
	if err != nil {
		a.log.Warn("request rejected", "pid", from.PID, "reason", err)
		return Reservation{}, err
	}
	a.trackOwners()
	a.log.Info("grant created", "grant", grant.ID, "request", request.String(), "device", grant.Holdings[0].UUID)
	edits, err := a.editsOf(grant)
	return Reservation{grant, edits}, err
}

func (a *Allocator) resolve(r api.Request) (placement.Request, error) {
	if err := placement.Validate(r); err != nil {
		return placement.Request{}, err
	}
	devices := a.devices.Snapshot().Devices
	request, err := placement.Resolve(r, devices.Offers())
	if r.Container != nil {
		request.Reachable = devices.WithNodes(r.Container.DeviceNumbers)
	}
	return request, err
}

// obtain returns a grant that is ready for its tenant.
func (a *Allocator) obtain(ctx context.Context, ad *admission) (ledger.Grant, error) {
	own, err := a.checkHolders(ctx, ad)
	if err != nil {
		return ledger.Grant{}, err
	} else if own != nil {
		return *own, nil
	}
	grant, err := a.admit(ctx, ad)
	if err != nil {
		return grant, err
	}
	a.promises.Leave(ad.shareIDs())
	return a.createSlices(ctx, grant, ad)
}

// admit records a grant with its holdings, as soon as it need not wait.
func (a *Allocator) admit(ctx context.Context, ad *admission) (ledger.Grant, error) {
	// This comes before anything that a tenant can stall, so that Nomad's requests arrive in their order.
	if err := a.arrive(ctx, ad); err != nil {
		return ledger.Grant{}, err
	}
	a.Reap() // a tenant may have exited a moment ago
	a.dirs.MakeSpace()
	for {
		grant, err := a.tryAdmit(ctx, ad)
		if !errors.Is(err, errNotYet) {
			return grant, err
		}
		wait.Sleep(ctx, retryPeriod)
	}
}

// arrive lets the scorer learn from a request, and has one of Nomad's take its share IDs from whoever has them.
//
// Nomad never says that it has released a share: handing it out again is how it tells. That is news only once, on
// arrival. A request that took its IDs again at each retry would take them from a later task, after its own had been
// purged. For the same reason it gives way to a later request while it waits.
func (a *Allocator) arrive(ctx context.Context, ad *admission) error {
	evict := a.prepareEnd("Nomad has released its shares and reused them", ad.sharesIDsWith)
	return a.commit(func(state *ledger.State) (change, error) {
		// A caller that has given up may have asked again, and this request must not end that grant.
		if err := ctx.Err(); err != nil {
			return change{}, err
		}
		if err := a.scorer.teach(a.host(state, nil), ad.request); err != nil {
			return change{}, err
		}
		for earlier := range a.waiting {
			if ad.sharesIDsWith(earlier.owned) {
				delete(a.waiting, earlier)
			}
		}
		if ad.nomad != nil {
			a.waiting[ad] = true
		}
		return evict(state), nil
	})
}

// shareIDs returns nil for a local request.
func (ad *admission) shareIDs() []string {
	if ad.owned.Nomad == nil {
		return nil
	}
	return ad.owned.Nomad.ShareIDs
}

func (ad *admission) sharesIDsWith(other ledger.Grant) bool {
	if ad.owned.Nomad == nil || other.Nomad == nil {
		return false
	}
	return slices.ContainsFunc(other.Nomad.ShareIDs, func(id string) bool {
		_, found := slices.BinarySearch(ad.owned.Nomad.ShareIDs, id)
		return found
	})
}

// tryAdmit places a request and commits its grant. The error is errNotYet if the request is still waiting.
func (a *Allocator) tryAdmit(ctx context.Context, ad *admission) (grant ledger.Grant, err error) {
	observed := a.observe(a.State().Grants)
	err = a.commit(func(state *ledger.State) (change, error) {
		if ad.nomad != nil && !a.waiting[ad] {
			return change{}, errSuperseded
		}
		result, err := a.place(ctx, ad, a.host(state, observed).Keeping(a.promises.Promised(ad.shareIDs())))
		if !errors.Is(err, errNotYet) {
			delete(a.waiting, ad)
		}
		if err != nil {
			return change{}, err
		}

		grant = ad.owned.Clone()
		grant.Created, grant.Holdings = time.Now().UTC(), result.Holdings
		grant.Swappable = ad.request.Swappable
		if ad.adopt != nil {
			ad.adopt(&grant) // the allocation is usually listed by now, and its task then starts with its limit
		}
		c := change{start: []starting{{grant, ad.request.String(), result.Reason}}, durability: saveFirst}
		if grant.Container != nil && grant.HasStub() && a.SaveErr() == nil {
			c.durability = saveLater // a container waits for the disk once, when it is bound
		}
		return c, nil
	})
	return grant, err
}

// place decides on a request, or that it must wait. Only Nomad's requests wait, since a refusal fails their task.
func (a *Allocator) place(ctx context.Context, ad *admission, host placement.Host) (placement.Result, error) {
	if err := ctx.Err(); err != nil {
		return placement.Result{}, err
	}
	if len(host.Grants) >= maxGrants {
		return placement.Result{}, api.ErrNoRoom.Errorf("this host already has the maximum of %d active grants; "+
			"wait for a tenant to finish, or use another host", maxGrants)
	}
	result, err := a.scorer.place(ctx, host, ad.request)
	a.log.Debug("request placed", "request", ad.request, "decision", result.Decision)
	if ad.nomad == nil || !errors.Is(err, api.ErrNoRoom) {
		return result, err
	}

	waited := time.Since(ad.arrived)
	if host.IsDraining() {
		result, err = a.scorer.place(ctx, host.Drained(), ad.request)
		if err == nil && waited < drainTimeout {
			return result, errNotYet
		}
	}
	if errors.Is(err, api.ErrNoRoom) && !ad.request.IsCertain() && ad.nomad.Following() && waited < ad.staleFor(host) {
		return result, errNotYet
	}
	return result, err
}

// staleFor returns for how long a refusal of a pool's or a swap region's shares may be out of date. Nomad can start a
// task in the room that another has left, under other IDs, just before we hear of that one's end. A grant that is as
// new as the request may even be of a task that was purged before it could start, which takes longer to find out.
func (ad *admission) staleFor(host placement.Host) time.Duration {
	for _, grant := range host.Grants {
		if grant.Nomad != nil && grant.Created.After(ad.arrived.Add(-nomadLag)) && !grant.Nomad.Started {
			return drainTimeout
		}
	}
	return nomadLag
}

// editsOf returns all that a grant's tenant needs. A container asks again each time that it starts.
func (a *Allocator) editsOf(grant ledger.Grant) (device.Edits, error) {
	snapshot := a.devices.Snapshot()
	if err := snapshot.CheckOpen(); err != nil {
		return device.Edits{}, err
	}
	var edits []device.Edits
	for _, holding := range grant.Holdings {
		d, ok := snapshot.Devices.Find(holding.UUID)
		switch {
		case !ok:
			return device.Edits{}, placement.DeviceGone(holding.UUID, grant.ID)
		case d.Maintenance:
			return device.Edits{}, api.ErrNoRoom.Errorf("%s is in maintenance mode, so no tenant can start on it; "+
				`leave the mode with "prorata maintenance end %s"`, d.Device, d.CardLabel())
		case holding.Slice != nil:
			edits = append(edits, partition.Edits(d, *holding.Slice))
		default:
			edits = append(edits, d.CurrentEdits())
		}
	}
	return device.Merge(append(edits, a.dirs.Edits(grant))...), nil
}
