package ledger

import "slices"

// HasStub reports whether the grant's tenant runs under the stub. Otherwise the hardware holds it to
// a fixed size, and there is nothing to resize, freeze or take turns on.
func (g Grant) HasStub() bool {
	return !slices.ContainsFunc(g.Holdings, func(h Holding) bool { return h.Size != nil })
}

// AwaitsSlice reports whether the holding is of a slice that has not yet been made.
func (h Holding) AwaitsSlice() bool {
	return h.Size != nil && h.Size.Name != "" && h.Slice == nil
}
