package vnpu

import (
	"regexp"
	"strings"

	"github.com/prorata-gpu/prorata/device"
)

// Seat is a chip's position in its server's topology.
type Seat struct {
	PhysicalID int
	// Card is the id of the chip's card, and CardChips the number of chips on that card.
	Card, CardChips int
	// Highest is the highest physical id of the server.
	Highest int
}

var firstGeneration = regexp.MustCompile(`^910(Pro|Premium)?[AB]?$`)

// Ring returns the chip's place among the server's HCCS links, or nil if any chips work together.
func (c Chip) Ring(s Seat) *device.Ring {
	switch {
	case c.SameCard:
		return &device.Ring{ID: s.Card, Size: s.CardChips, Counts: allowedCounts(s.CardChips, s.CardChips)}
	case c.Paired:
		return &device.Ring{ID: s.PhysicalID / 2, Size: 2, Counts: allowedCounts(2, 16)}
	case firstGeneration.MatchString(c.Name):
		return &device.Ring{ID: s.PhysicalID / 4, Size: 4, Counts: []int{1, 2, 4, 8}}
	case strings.HasPrefix(c.Name, "910B") && s.Highest >= 8: // a Box16
		return &device.Ring{ID: s.PhysicalID / 8, Size: 8, Counts: allowedCounts(8, 16)}
	}
	return nil
}

// allowedCounts returns every number up to allUpTo, and from there the even numbers up to evenUpTo.
func allowedCounts(allUpTo, evenUpTo int) (list []int) {
	for count := 1; count <= evenUpTo; count++ {
		if count <= allUpTo || count%2 == 0 {
			list = append(list, count)
		}
	}
	return list
}

// IDs returns the ids that prorata gives the chip's vNPUs, highest first. The driver's default is the lowest free id,
// so a vNPU that is created by hand does not take an id that prorata has journalled and not yet used.
func (c Chip) IDs(physicalID int) []int {
	ids := make([]int, 8) // all that a 310P has
	if firstGeneration.MatchString(c.Name) {
		ids = make([]int, 16)
	}
	for i := range ids {
		ids[i] = 100 + 16*physicalID + len(ids) - 1 - i
	}
	return ids
}
