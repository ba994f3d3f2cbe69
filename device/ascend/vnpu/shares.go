package vnpu

import (
	"cmp"
	"slices"

	"github.com/prorata-gpu/prorata/device"
)

// maxShares bounds the search for a number of shares. Any number is safe; a poor one only packs fewer vNPUs.
const maxShares = 240

// Layout is a chip as it is offered.
type Layout struct {
	device.Slicing
	MemoryBytes uint64

	cores, cpus uint64
}

// fraction is a part of a chip.
type fraction struct{ part, of uint64 }

func (f fraction) compare(g fraction) int { return cmp.Compare(f.part*g.of, g.part*f.of) }

// toShares converts the fraction to shares of a chip that has the given number, rounded up.
func (f fraction) toShares(shares int) int { return int((f.part*uint64(shares) + f.of - 1) / f.of) }

// largest returns the largest fraction, and skips those whose total is unknown.
func largest(fractions ...fraction) fraction {
	result := fraction{0, 1}
	for _, f := range fractions {
		if f.of > 0 && f.compare(result) > 0 {
			result = f
		}
	}
	return result
}

// Layout divides a chip into shares, given the memory that its driver reports.
//
// A template is charged for its dominant resource: the largest of its fractions of the chip's memory, AI cores and AI
// CPUs, rounded up to shares. So vNPUs whose shares fit on the chip also fit in all three resources.
func (c Chip) Layout(memoryMiB uint64) Layout {
	allocatable := min(memoryMiB, cmp.Or(c.Allocatable, memoryMiB))
	nominal := max(cmp.Or(c.Capacity, memoryMiB), allocatable)
	l := Layout{MemoryBytes: allocatable << 20, cores: c.AICores, cpus: c.AICPUs}
	l.NominalBytes = nominal << 20

	var costs []fraction
	for _, t := range c.Templates {
		// The driver divides the memory as it does the cores.
		part := fraction{t.AICores, c.AICores}
		if part.part == 0 || part.of == 0 {
			part = fraction{t.Memory, nominal}
		}
		usable := cmp.Or(t.Usable, min(t.Memory, (memoryMiB-min(memoryMiB, c.reserved))*part.part/part.of))
		cost := largest(part, fraction{usable, allocatable}, fraction{t.AICPUs, c.AICPUs})
		if cost.part >= cost.of || usable == 0 {
			continue // it is no cheaper than the whole chip
		}
		costs = append(costs, cost)
		l.Templates = append(l.Templates, device.Template{
			Name:   t.Name,
			Amount: device.Amount{MemoryBytes: usable << 20, Compute: device.WholeCompute * part.part / part.of},
		})
	}
	l.Shares = 1
	for l.Shares < maxShares && !isExactUnit(l.Shares, costs) {
		l.Shares++
	}
	for i, cost := range costs {
		l.Templates[i].Shares = cost.toShares(l.Shares)
	}
	slices.SortStableFunc(l.Templates, func(a, b device.Template) int {
		return cmp.Or(cmp.Compare(a.Shares, b.Shares), cmp.Compare(a.MemoryBytes, b.MemoryBytes))
	})
	return l
}

// isExactUnit reports whether a number of shares admits as many of each template as the chip does, and gives different
// share counts to templates of different cost and to the whole chip.
func isExactUnit(shares int, costs []fraction) bool {
	for _, cost := range costs {
		count := cost.toShares(shares)
		isAmbiguous := func(other fraction) bool {
			return other.toShares(shares) == count && other.compare(cost) != 0
		}
		if count == shares || uint64(shares/count) != cost.of/cost.part || slices.ContainsFunc(costs, isAmbiguous) {
			return false
		}
	}
	return true
}

// SharesOf returns what a vNPU with so many AI cores and AI CPUs costs, whatever its template.
func (l Layout) SharesOf(cores, cpus uint64) int {
	return max(largest(fraction{cores, l.cores}, fraction{cpus, l.cpus}).toShares(l.Shares), 1)
}
