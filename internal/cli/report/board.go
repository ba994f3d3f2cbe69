package report

import (
	"fmt"
	"math"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/dashboard"
)

// marks tell a card's tenants apart in its bar, with or without colour.
const marks = "abcdefghijklmnopqrstuvwyz"

func mark(index int) string { return string(marks[index%len(marks)]) }

// Board returns the lines of `prorata top` for a terminal of some width.
func Board(b dashboard.Board, width int, colour bool) []string {
	var lines []string
	for _, note := range b.Notes {
		lines = append(lines, "warning: "+escape.Line(note))
	}
	for _, card := range b.Cards {
		head := fmt.Sprintf("%s  %s  %d of %d shares free", card.Name, card.Model, card.Free, card.Shares)
		if card.Busy != nil {
			head += fmt.Sprintf(", %d%% busy", *card.Busy)
		}
		if card.Stranded > 0 {
			head += fmt.Sprintf(", %d stranded", card.Stranded)
		}
		if card.Problem != "" {
			head += " (" + card.Problem + ")"
		}
		lines = append(lines, "", escape.Line(head), "["+bar(card, min(max(width-2, 10), 100), colour)+"]")
		lines = append(lines, tenantLines(card.Tenants)...)
	}
	return lines
}

// bar has a letter for each tenant's shares, x for stranded ones and a dot for free ones.
func bar(card dashboard.Card, width int, colour bool) string {
	cells := func(shares float64) int {
		return int(math.Round(shares * float64(width) / float64(max(card.Shares, 1))))
	}
	var text strings.Builder
	var all, sum float64
	for _, tenant := range card.Tenants {
		all += tenant.Shares
	}
	// A tenant that has more of one resource than of the other overlaps what is stranded.
	taken, drawn := float64(card.Shares-card.Free-card.Stranded), 0
	for i, tenant := range card.Tenants {
		sum += tenant.Shares
		end := max(cells(sum*min(taken/max(all, 1e-9), 1)), drawn)
		part := strings.Repeat(mark(i), end-drawn)
		if drawn = end; colour {
			part = fmt.Sprintf("\x1b[30;%dm%s\x1b[m", []int{46, 42, 45, 43}[i%4], part)
		}
		text.WriteString(part)
	}
	stranded := max(min(cells(float64(card.Stranded)), width-drawn), 0)
	return text.String() + strings.Repeat("x", stranded) + strings.Repeat(".", max(width-drawn-stranded, 0))
}

func tenantLines(tenants []dashboard.Tenant) []string {
	if len(tenants) == 0 {
		return nil
	}
	var page Page
	page.Row("", "GRANT", "MEMORY", "COMPUTE", "TENANT")
	for i, t := range tenants {
		memory, compute, name := bytesize.Format(t.MemoryBytes), percent(t.ComputePercent), t.Name
		if t.MemoryUsedBytes != nil {
			memory = bytesize.Format(*t.MemoryUsedBytes) + " of " + memory
		}
		if t.ComputeUsedPercent != nil {
			compute = percent(*t.ComputeUsedPercent) + " of " + compute
		}
		if t.Remarks != "" {
			name += " (" + t.Remarks + ")"
		}
		page.Row(" "+mark(i), t.ID, memory, compute, name)
	}
	var text strings.Builder
	_ = page.Write(&text) // a builder takes all
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}
