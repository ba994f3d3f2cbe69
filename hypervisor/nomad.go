package hypervisor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/filewatch"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const (
	// nomadPause keeps a busy node from being listed in a tight loop.
	nomadPause      = 200 * time.Millisecond
	nomadRetryPause = 2 * time.Second
	// doubtPeriod is how often a long wait for Nomad is checked for still being safe.
	doubtPeriod = 5 * time.Second
)

var errNoNomadAccess = errors.New("neither NOMAD_ADDR nor nomad.address is set")

// followNomad follows the node that the settings name, if any, and starts over at each reload.
func (h *Hypervisor) followNomad(ctx context.Context) {
	for ctx.Err() == nil {
		term, stop := context.WithCancel(ctx)
		h.mu.Lock()
		node := h.settings().Nomad
		if h.refollow = stop; node == nil {
			h.nomadError, h.claims = errNoNomadAccess, nil
		}
		h.mu.Unlock()
		if node != nil {
			h.follow(term, node)
		}
		<-term.Done()
	}
}

// follow names Nomad's grants after their tasks, and ends them when those are over. It acts only on
// what Nomad has said, never on what a listing lacks.
func (h *Hypervisor) follow(ctx context.Context, node *nomadclient.Node) {
	defer filewatch.Follow(ctx, h.log, nil, node.Files...)()
	var claims []nomadclient.Claim
	for began := time.Now(); ctx.Err() == nil; {
		pause := nomadPause
		// Nomad holds an abandoned query's connection until its wait is over, so frequent reloads need short waits.
		earlier, isNew := claims, time.Since(began) < time.Second
		var err error
		claims, err = awaitClaims(ctx, node, func() bool { return isNew || anyInDoubt(h.grants(), earlier, h.inUse) })
		if err == nil {
			err = h.endForgotten(ctx, node, h.applyClaims(claims))
		} else {
			pause = nomadRetryPause
		}
		if ctx.Err() == nil {
			h.noteNomad(err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// awaitClaims waits long for the node's claims to change, unless a grant is in doubt or comes to be.
func awaitClaims(ctx context.Context, node *nomadclient.Node, inDoubt func() bool) ([]nomadclient.Claim, error) {
	if inDoubt() {
		return node.Claims(ctx, true)
	}
	query, abandon := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		every(query, doubtPeriod, func() {
			if inDoubt() {
				abandon()
			}
		})
	})
	claims, err := node.Claims(query, false)
	abandoned := query.Err() != nil
	abandon()
	watcher.Wait()
	if err != nil && abandoned {
		return node.Claims(ctx, true) // after an error it does not wait
	}
	return claims, err
}

// anyInDoubt reports whether a grant of Nomad's may have outlived its task. A purge wakes no query, so only a
// process that is on the grant shows that a listed task still runs.
func anyInDoubt(grants []ledger.Grant, claims []nomadclient.Claim, inUse func(ledger.Grant) bool) bool {
	wanted := map[nomadclient.Task]bool{}
	for _, claim := range claims {
		wanted[claim.Task] = !claim.Stopping
	}
	return slices.ContainsFunc(grants, func(grant ledger.Grant) bool {
		return grant.Nomad != nil && (!wanted[grant.Nomad.Task] || !inUse(grant))
	})
}

func (h *Hypervisor) noteNomad(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil && h.nomadError != nil {
		h.log.Info("following Nomad's allocations")
	} else if err != nil && fmt.Sprint(h.nomadError) != err.Error() {
		h.log.Warn("cannot follow Nomad's allocations", "error", err)
	}
	h.nomadError = err
}

// verdict is what a listing says of a grant.
type verdict struct {
	// task is the grant's, as far as is known.
	task nomadclient.Task
	meta nomadclient.Meta
	// over means that the task has finished; unlisted, that the listing does not have it.
	over, unlisted bool
}

// judge matches a grant with its task. Reserve is told only share IDs, which earlier tasks may have
// held too, and on a node that was lost may hold still. But by this host's clock those had started,
// or ended, before the grant was made.
func judge(grant ledger.Grant, claims []nomadclient.Claim) verdict {
	precedes := func(moment time.Time) bool { return !moment.IsZero() && moment.Before(grant.Created) }
	v := verdict{task: grant.Nomad.Task, unlisted: grant.Nomad.Task != nomadclient.Task{}}
	for _, claim := range claims {
		switch {
		case !slices.Equal(claim.ShareIDs, grant.Nomad.ShareIDs):
		case precedes(claim.Started) || precedes(claim.Ended):
			if claim.Task == v.task {
				v = verdict{} // an older listing did not yet show that it is a predecessor
			}
		case claim.Ended.IsZero():
			return verdict{task: claim.Task, meta: claim.Meta}
		default:
			v = verdict{task: claim.Task, meta: claim.Meta, over: true}
		}
	}
	return v
}

// applyClaims returns the grants whose task is known but not listed.
func (h *Hypervisor) applyClaims(claims []nomadclient.Claim) (unlisted []ledger.Grant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range claims {
		claims[i].Meta = claims[i].Meta.Keeping(h.settings().MetaKeys)
	}
	h.claims = claims
	for _, grant := range h.ledger.Grants() {
		if grant.Nomad == nil {
			continue
		}
		switch v := judge(grant, claims); {
		case v.over:
			if v.task != grant.Nomad.Task {
				h.match(grant, v) // it was never seen running, and is billed under its name all the same
			}
			h.end(grant.ID, "its task has finished")
		case v.unlisted:
			unlisted = append(unlisted, grant)
		default:
			h.match(grant, v)
		}
	}
	h.flush()
	return unlisted
}

// match gives a grant the task of a verdict, and that task's settings. The caller holds h.mu.
func (h *Hypervisor) match(before ledger.Grant, v verdict) {
	grant := withTask(before, v.task, v.meta, h.settings().MaxQoS)
	if reflect.DeepEqual(grant, before) {
		return
	}
	for _, warning := range grant.Nomad.Warnings {
		if !slices.Contains(before.Nomad.Warnings, warning) {
			h.log.Warn(warning, "grant", grant.ID, "job", v.task.Job, "task", v.task.Name)
		}
	}
	h.ledger.Update(grant)
	if err := h.publish(grant); err != nil {
		h.log.Error("cannot give a task the settings of its meta", "grant", grant.ID, "error", err)
	}
}

// endForgotten ends the grants of allocations that Nomad collected before we saw them finish.
func (h *Hypervisor) endForgotten(ctx context.Context, node *nomadclient.Node, unlisted []ledger.Grant) (problem error) {
	for _, grant := range unlisted {
		forgotten, err := node.Forgotten(ctx, grant.Nomad.Task)
		if problem == nil {
			problem = err
		}
		// Servers also forget the allocations of a node that they have lost, which may be running.
		if forgotten && !h.inUse(grant) {
			h.mu.Lock()
			h.end(grant.ID, "Nomad no longer knows its allocation")
			h.mu.Unlock()
		}
	}
	return problem
}
