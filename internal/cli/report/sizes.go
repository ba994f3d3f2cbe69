package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// sizes lists what can be granted of each model that the hardware slices.
func (p *Page) sizes(offers []device.Offer) {
	var listed []string
	for _, offer := range offers {
		if offer.Slicing == nil || slices.Contains(listed, offer.Model) {
			continue
		}
		listed = append(listed, offer.Model)
		if len(listed) == 1 {
			p.Row()
			p.Row("MODEL", "SHARES", "TEMPLATE", "MEMORY", "COMPUTE")
		}
		for _, size := range offer.Sizes() {
			p.Row(offer.Model, size.Shares, cmp.Or(size.Name, "whole"), bytesize.Format(size.MemoryBytes),
				fmt.Sprint(tenths(size.ComputePercent()), "%"))
		}
	}
}
