package report

import (
	"fmt"
	"math"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/dashboard"
)

// tenantLetters distinguish a device's tenants in its bar, with or without colour.
const tenantLetters = "abcdefghijklmnopqrstuvwyz"

func tenantLetter(index int) string { return string(tenantLetters[index%len(tenantLetters)]) }

// Top returns the lines of `prorata top` for a terminal of some width.
func Top(snapshot dashboard.Snapshot, width int, colour bool) []string {
	var lines []string
	for _, note := range snapshot.Notes {
		lines = append(lines, "warning: "+escape.Line(note))
	}
	for _, gpu := range snapshot.Devices {
		head := fmt.Sprintf("%s  %s  %d of %d shares free", gpu.Name, gpu.Model, gpu.Free, gpu.Shares)
		if gpu.Busy != nil {
			head += fmt.Sprintf(", %d%% busy", *gpu.Busy)
		}
		if gpu.Stranded > 0 {
			head += fmt.Sprintf(", %d stranded", gpu.Stranded)
		}
		if gpu.Problem != "" {
			head += " (" + gpu.Problem + ")"
		}
		lines = append(lines, "", escape.Line(head), "["+bar(gpu, min(max(width-2, 10), 100), colour)+"]")
		lines = append(lines, tenantLines(gpu.Tenants)...)
	}
	return lines
}

// bar has a letter for each tenant's shares, x for stranded ones and a dot for free ones.
func bar(gpu dashboard.Device, width int, colour bool) string {
	cells := func(shares float64) int {
		return int(math.Round(shares * float64(width) / float64(max(gpu.Shares, 1))))
	}
	var text strings.Builder
	var all, sum float64
	for _, tenant := range gpu.Tenants {
		all += tenant.Shares
	}
	// Scale the tenants to fit: one whose memory and compute are unequal overlaps the stranded shares.
	taken := float64(gpu.Shares - gpu.Free - gpu.Stranded)
	drawn := 0
	for i, tenant := range gpu.Tenants {
		sum += tenant.Shares
		end := max(cells(sum*min(taken/max(all, 1e-9), 1)), drawn)
		part := strings.Repeat(tenantLetter(i), end-drawn)
		drawn = end
		if colour {
			backgrounds := []int{46, 42, 45, 43} // cyan, green, magenta and yellow
			part = fmt.Sprintf("\x1b[30;%dm%s\x1b[m", backgrounds[i%len(backgrounds)], part)
		}
		text.WriteString(part)
	}
	stranded := max(min(cells(float64(gpu.Stranded)), width-drawn), 0)
	return text.String() + strings.Repeat("x", stranded) + strings.Repeat(".", max(width-drawn-stranded, 0))
}

func tenantLines(tenants []dashboard.Tenant) []string {
	if len(tenants) == 0 {
		return nil
	}
	var page Page
	page.Row("", "GRANT", "MEMORY", "COMPUTE", "TENANT")
	for i, t := range tenants {
		memory := bytesize.Format(t.MemoryBytes)
		compute := percent(t.ComputePercent)
		name := t.Name
		if t.MemoryUsedBytes != nil {
			memory = bytesize.Format(*t.MemoryUsedBytes) + " of " + memory
		}
		if t.ComputeUsedPercent != nil {
			compute = percent(*t.ComputeUsedPercent) + " of " + compute
		}
		if t.Notes != "" {
			name += " (" + t.Notes + ")"
		}
		page.Row(" "+tenantLetter(i), t.ID, memory, compute, name)
	}
	var text strings.Builder
	_ = page.Write(&text) // writing to a strings.Builder cannot fail
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}
