// Package dashboard is what `prorata top` and the web pages show: cards, and the tenants on each.
package dashboard

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
)

// Board is a host or a cluster.
type Board struct {
	Title string `json:"title"`
	Cards []Card `json:"cards"`
	// Queue is nil for a host.
	Queue []Gang   `json:"queue"`
	Notes []string `json:"notes,omitempty"`
}

// Card is a device, or in a cluster a pool of like devices.
type Card struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Model string `json:"model"`
	// Problem says why it takes no new tenant, or less than it has left.
	Problem string `json:"problem,omitempty"`
	Shares  int    `json:"shares"`
	// Free shares can be granted. Stranded ones are nobody's, and yet cannot.
	Free     int `json:"free"`
	Stranded int `json:"stranded"`
	// ComputePercent is what its tenants have been given together, and Busy what is used.
	ComputePercent float64  `json:"compute_percent"`
	Busy           *int     `json:"busy_percent,omitempty"`
	Tenants        []Tenant `json:"tenants"`
	History        []Point  `json:"history,omitempty"`
}

// Tenant is one grant or allocation on a card, or with no ID the sum of several.
type Tenant struct {
	ID     string  `json:"id"`
	Name   string  `json:"name"`
	Shares float64 `json:"shares"`
	// MemoryBytes and ComputePercent are what it was given.
	MemoryBytes    uint64  `json:"memory_bytes"`
	ComputePercent float64 `json:"compute_percent"`
	// Its use is nil where it is not known.
	MemoryUsedBytes    *uint64  `json:"memory_used_bytes,omitempty"`
	ComputeUsedPercent *float64 `json:"compute_used_percent,omitempty"`
	Remarks            string   `json:"remarks,omitempty"`
	History            []Point  `json:"history,omitempty"`
}

// Gang is a job in the operator's queue.
type Gang struct {
	Job      string `json:"job"`
	Phase    string `json:"phase"`
	Members  int    `json:"members"`
	Priority int    `json:"priority"`
	Reason   string `json:"reason"`
}

// OfHost returns the board of a hypervisor.
func OfHost(status api.Status) Board {
	b := Board{Title: status.Hostname, Cards: []Card{}, Notes: slices.Clone(status.Warnings)}
	for _, breach := range status.Breaches {
		b.Notes = append(b.Notes, breach.Message)
	}
	for _, d := range status.Devices {
		card := cardOf(d)
		for _, grant := range status.Grants {
			for _, h := range grant.Devices {
				if h.UUID == d.UUID {
					card.Tenants = append(card.Tenants, tenantOf(grant, h))
				}
			}
		}
		b.Cards = append(b.Cards, card)
	}
	return b
}

func cardOf(d api.Device) Card {
	card := Card{ID: d.UUID, Name: d.Label(), Model: d.Model, Shares: d.Shares, Free: d.FreeShares, Busy: d.Reading.UtilizationPercent, Tenants: []Tenant{}}
	if d.MIG != nil {
		card.Model += " MIG " + d.MIG.Profile
	}
	if d.Shares == 0 {
		card.Problem = "not shared"
		return card
	}
	card.ComputePercent = d.Capacity().ComputePercent() - d.FreeComputePercent
	// A share is both memory and compute, so what is left of only one is no use.
	memory := min(int(d.FreeMemoryBytes/d.ShareBytes), d.Shares)
	compute := int(math.Floor(d.FreeComputePercent*float64(d.Shares+d.ReservedShares)/100 + 1e-6))
	card.Stranded = max(memory, compute, d.FreeShares) - d.FreeShares
	switch {
	case !d.Healthy:
		card.Close("unhealthy: " + d.Problem)
	case d.Cordoned:
		card.Close(d.CordonNotice())
	case card.Stranded > 0 && memory > compute:
		card.Problem = "more memory is left than compute"
	case card.Stranded > 0:
		card.Problem = "more compute is left than memory"
	}
	return card
}

// Close strands all that a card has free.
func (c *Card) Close(problem string) {
	c.Problem, c.Stranded, c.Free = problem, c.Stranded+c.Free, 0
}

func tenantOf(grant api.Grant, h api.Holding) Tenant {
	var remarks []string
	remark := func(applies bool, text string) {
		if applies {
			remarks = append(remarks, text)
		}
	}
	remark(grant.Frozen, "frozen")
	remark(h.ComputeLimitPercent > 0, fmt.Sprintf("limit %.4g%%", h.ComputeLimitPercent))
	remark(h.HeldSeconds >= 1, fmt.Sprintf("throttled %.0f s", h.HeldSeconds))
	remark(h.Refusals > 0, fmt.Sprint(h.Refusals, " refused"))
	remark(h.Kills > 0, fmt.Sprint(h.Kills, " killed"))
	return Tenant{
		ID: grant.ID, Name: grant.Tenant().String(), Shares: h.Shares, MemoryBytes: h.MemoryBytes, ComputePercent: h.ComputePercent,
		MemoryUsedBytes: new(max(h.MemoryUsedBytes, h.MemoryMeasuredBytes)), ComputeUsedPercent: h.ComputeUsedPercent, Remarks: strings.Join(remarks, ", "),
	}
}
