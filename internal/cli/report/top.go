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
	if host := snapshot.SwapMemory(); host.LimitBytes > 0 {
		lines = append(lines, "", SwapMemory(host))
	}
	width = min(max(width-2, 10), 100)
	for _, gpu := range snapshot.Devices {
		var ordinary, swappable []dashboard.Tenant
		for _, tenant := range gpu.Tenants {
			if tenant.Swap == nil {
				ordinary = append(ordinary, tenant)
			} else {
				swappable = append(swappable, tenant)
			}
		}
		lines = append(lines, "", escape.Line(heading(gpu)))
		if gpu.Shares > 0 || !gpu.HasSwapRegion() {
			lines = append(lines, shareBar(gpu, ordinary, width, colour))
		}
		lines = append(lines, tenantLines(ordinary)...)
		if gpu.HasSwapRegion() {
			lines = append(lines, swapHeading(gpu.Swap), swapBar(gpu.Swap, swappable, len(ordinary), width, colour))
		}
		lines = append(lines, swappableLines(swappable, len(ordinary))...)
	}
	return lines
}

func heading(gpu dashboard.Device) string {
	shares := fmt.Sprintf("%d of %d shares free", gpu.Free, gpu.Shares)
	if gpu.Shares == 0 && gpu.HasSwapRegion() {
		shares = OnlySwappable + " shares"
	}
	text := fmt.Sprintf("%s  %s  %s", gpu.Name, gpu.Model, shares)
	if gpu.Busy != nil {
		text += fmt.Sprintf(", %d%% busy", *gpu.Busy)
	}
	if gpu.Stranded > 0 {
		text += fmt.Sprintf(", %d stranded", gpu.Stranded)
	}
	if gpu.Problem != "" {
		text += " (" + gpu.Problem + ")"
	}
	return text
}

// shareBar has a letter for each tenant's shares, x for stranded ones and a dot for free ones.
func shareBar(gpu dashboard.Device, tenants []dashboard.Tenant, width int, colour bool) string {
	b := bar{whole: float64(gpu.Shares), width: width, colour: colour}
	var shares []float64
	for _, tenant := range tenants {
		shares = append(shares, tenant.Shares)
	}
	// A tenant whose memory and compute are unequal overlaps the stranded shares.
	b.addTenants(shares, float64(gpu.Shares-gpu.Free-gpu.Stranded), 0)
	return b.finish(float64(gpu.Stranded))
}

// bar draws amounts in a line of characters, all of which together stand for a whole.
type bar struct {
	whole  float64
	width  int
	colour bool

	text  strings.Builder
	drawn int
}

func (b *bar) cells(amount float64) int {
	return int(math.Round(amount * float64(b.width) / max(b.whole, 1)))
}

// addTenants draws each tenant's amount in its letter, and scales them down if they add up to more than most. The
// first has the letter of that index.
func (b *bar) addTenants(amounts []float64, most float64, first int) {
	var all, sum float64
	for _, amount := range amounts {
		all += amount
	}
	for i, amount := range amounts {
		sum += amount
		end := max(b.cells(sum*min(most/max(all, 1e-9), 1)), b.drawn)
		part := strings.Repeat(tenantLetter(first+i), end-b.drawn)
		b.drawn = end
		if b.colour {
			backgrounds := []int{46, 42, 45, 43} // cyan, green, magenta and yellow
			part = fmt.Sprintf("\x1b[30;%dm%s\x1b[m", backgrounds[(first+i)%len(backgrounds)], part)
		}
		b.text.WriteString(part)
	}
}

// finish returns the bar, with an x for what is stranded and dots for the rest.
func (b *bar) finish(stranded float64) string {
	left := max(b.width-b.drawn, 0)
	crossed := max(min(b.cells(stranded), left), 0)
	return "[" + b.text.String() + strings.Repeat("x", crossed) + strings.Repeat(".", left-crossed) + "]"
}

func tenantLines(tenants []dashboard.Tenant) []string {
	if len(tenants) == 0 {
		return nil
	}
	var page Page
	page.Row("", "GRANT", "MEMORY", "COMPUTE", "TENANT")
	for i, t := range tenants {
		memory := bytesize.Format(t.MemoryBytes)
		if t.MemoryUsedBytes != nil {
			memory = bytesize.Format(*t.MemoryUsedBytes) + " of " + memory
		}
		page.Row(" "+tenantLetter(i), t.ID, memory, computeUse(t), nameWithNotes(t))
	}
	return page.lines()
}

func computeUse(t dashboard.Tenant) string {
	if t.ComputeUsedPercent == nil {
		return percent(t.ComputePercent)
	}
	return percent(*t.ComputeUsedPercent) + " of " + percent(t.ComputePercent)
}

func nameWithNotes(t dashboard.Tenant) string {
	if t.Notes == "" {
		return t.Name
	}
	return t.Name + " (" + t.Notes + ")"
}

func (p *Page) lines() []string {
	var text strings.Builder
	_ = p.Write(&text) // writing to a strings.Builder cannot fail
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}
