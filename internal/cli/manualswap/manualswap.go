// Package manualswap swaps a tenant out or in for `prorata swap`: it asks the hypervisor, waits, and judges the outcome
// by the grant's state before and after.
package manualswap

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

// Small tenants are done in milliseconds. A status call reads every grant's files, so later ones are further apart.
const firstPoll, longestPoll = 5 * time.Millisecond, 100 * time.Millisecond

// Hypervisor is the part of [api.Client] that a swap needs.
type Hypervisor interface {
	Status(ctx context.Context) (api.Status, error)
	SwapOut(ctx context.Context, id string) error
	SwapIn(ctx context.Context, id string) error
}

// Direction is where a tenant's memory is to go.
type Direction string

// The directions, as in [api.GrantSwap.Requested].
const (
	Out Direction = "out"
	In  Direction = "in"
)

// Start makes the request, and does not wait.
func Start(ctx context.Context, h Hypervisor, direction Direction, id string) error {
	if direction == Out {
		return h.SwapOut(ctx, id)
	}
	return h.SwapIn(ctx, id)
}

// Result is a swap that has happened, or was not needed.
type Result struct {
	// Grant is as it was afterwards, and Lines say what moved.
	Grant api.Grant
	Lines []string
}

// Run makes the request, waits until the hypervisor has finished it or given up, and describes what moved. It fails
// if the swap did not happen. That can take a minute, so it passes on each new warning about the grant meanwhile.
func Run(ctx context.Context, h Hypervisor, direction Direction, id string, warn func(string)) (Result, error) {
	status, err := h.Status(ctx)
	if err != nil {
		return Result{}, err
	}
	before, _ := find(status, id) // the request's error says best what is wrong with the ID
	started, known := time.Now(), slices.Clone(before.grant.Warnings)
	if err := Start(ctx, h, direction, id); err != nil {
		return Result{}, err
	}
	for pause := firstPoll; ; pause = min(pause+firstPoll, longestPoll) {
		status, err := h.Status(ctx)
		if err != nil {
			return Result{}, fmt.Errorf("the swap-%s was requested, but its outcome is unknown: %w", direction, err)
		}
		after, found := find(status, id)
		if !found {
			return Result{}, fmt.Errorf("grant %s ended during the swap-%s", id, direction)
		}
		switch o := (outcome{id: id, before: before, after: after, elapsed: time.Since(started)}); {
		case after.Requested != "":
		case direction == Out:
			lines, err := o.ofSwapOut()
			return Result{after.grant, lines}, err
		default:
			lines, err := o.ofSwapIn()
			return Result{after.grant, lines}, err
		}
		for _, warning := range after.grant.Warnings {
			if !slices.Contains(known, warning) {
				known = append(known, warning)
				warn(warning)
			}
		}
		if !wait.Sleep(ctx, pause) {
			return Result{}, ctx.Err()
		}
	}
}

// state is a grant at one moment. Its memory is summed over its devices.
type state struct {
	api.GrantSwap
	api.HoldingSwap
	grant api.Grant
}

func find(status api.Status, id string) (s state, found bool) {
	grants := slices.Concat(status.Grants, status.Standby)
	i := slices.IndexFunc(grants, func(g api.Grant) bool { return g.ID == id })
	if i < 0 {
		return s, false
	}
	grant := grants[i]
	s.grant = grant
	if grant.Swap != nil {
		s.GrantSwap = *grant.Swap
	}
	for _, h := range grant.Devices {
		if h.Swap != nil {
			s.ResidentBytes += h.Swap.ResidentBytes
			s.SwappedBytes += h.Swap.SwappedBytes
			s.UnswappableBytes += h.Swap.UnswappableBytes
		}
	}
	return s, true
}

// swappableResidentBytes returns what a swap-out could still move.
func (s state) swappableResidentBytes() uint64 { return excess(s.ResidentBytes, s.UnswappableBytes) }

// excess returns by how much a is more than b, or zero.
func excess(a, b uint64) uint64 { return a - min(a, b) }
