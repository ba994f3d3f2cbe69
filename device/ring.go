package device

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Ring is a device's interconnect domain, on a host where only certain combinations of devices work together.
type Ring struct {
	// ID is the same for the devices that are linked, of which there are Size.
	ID   int `json:"id"`
	Size int `json:"size"`
	// Counts are the numbers of devices that one tenant can use.
	Counts []int `json:"counts"`
}

// ErrScattered means that the free devices are fragmented: there may be enough, but too few of them are linked.
var ErrScattered = errors.New("too few interconnected devices are free")

// Allows returns an error if the topology does not let one tenant use count devices, however many are free.
func (r *Ring) Allows(count int) error {
	if r == nil || slices.Contains(r.Counts, count) {
		return nil
	}
	return fmt.Errorf(
		"the interconnect topology does not support %d of these devices together; request one of these counts: %s",
		count, strings.ReplaceAll(strings.Trim(fmt.Sprint(r.Counts), "[]"), " ", ", "))
}

// Together chooses count whole devices from free ones, which must all have a [Ring] of the same kind. It uses as few
// rings as possible, and takes the same number from each. Among those rings it picks the best fit, so that the
// remaining devices are most useful to other tenants.
func Together(free []Device, count int) ([]Device, error) {
	if len(free) == 0 {
		return nil, ErrScattered
	}
	kind := free[0].Ring
	if err := kind.Allows(count); err != nil {
		return nil, err
	}
	ringCount := (count + kind.Size - 1) / kind.Size
	perRing := count / ringCount

	byID := map[int][]Device{}
	for _, d := range free {
		byID[d.Ring.ID] = append(byID[d.Ring.ID], d)
	}
	rings := slices.DeleteFunc(slices.Collect(maps.Values(byID)), func(ring []Device) bool {
		return len(ring) < perRing
	})
	if len(rings) < ringCount {
		return nil, fmt.Errorf("%w: the request needs %d ring(s) with %d free devices in each",
			ErrScattered, ringCount, perRing)
	}
	// Where three devices cannot work together, prefer a ring that is left with an even number.
	oddLeftover := func(ring []Device) int {
		if kind.Size > 2 && kind.Allows(3) != nil {
			return (len(ring) - perRing) % 2
		}
		return 0
	}
	slices.SortFunc(rings, func(a, b []Device) int {
		return cmp.Or(
			cmp.Compare(oddLeftover(a), oddLeftover(b)),
			cmp.Compare(len(a), len(b)),
			cmp.Compare(a[0].Ring.ID, b[0].Ring.ID),
		)
	})
	var chosen []Device
	for _, ring := range rings[:ringCount] {
		chosen = append(chosen, ring[:perRing]...)
	}
	return chosen, nil
}
