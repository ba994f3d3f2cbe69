package report

import (
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

func swapHeading(r grantsummary.SwapRegion) string {
	resident := "?"
	if r.Measured {
		resident = bytesize.Format(r.ResidentBytes)
	}
	text := fmt.Sprintf("Swap region: %s of %s resident, %s granted, %d of %d shares free",
		resident, bytesize.Format(r.SizeBytes), bytesize.Format(r.GrantedBytes), r.Free, r.Shares)
	if r.Thrashing {
		text += " (thrashing)"
	}
	return text
}

// swapBar has a letter for each tenant's resident memory. Their limits would not fit in it.
func swapBar(r grantsummary.SwapRegion, tenants []dashboard.Tenant, firstLetter, width int, colour bool) string {
	b := bar{whole: float64(r.SizeBytes), width: width, colour: colour}
	var resident []float64
	for _, tenant := range tenants {
		resident = append(resident, float64(tenant.Swap.ResidentBytes))
	}
	b.addTenants(resident, b.whole, firstLetter)
	return b.finish(0)
}

func swappableLines(tenants []dashboard.Tenant, firstLetter int) []string {
	if len(tenants) == 0 {
		return nil
	}
	var page Page
	page.Row(slices.Concat([]any{"", "GRANT", "LIMIT"}, SwapTitles(), []any{"COMPUTE", "TENANT"})...)
	for i, t := range tenants {
		page.Row(slices.Concat([]any{" " + tenantLetter(firstLetter+i), t.ID, bytesize.Format(t.MemoryBytes)},
			SwapCells(*t.Swap), []any{computeUse(t), nameWithNotes(t)})...)
	}
	return page.lines()
}
