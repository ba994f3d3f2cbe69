package hypervisor

import (
	"log/slog"

	"github.com/prorata-gpu/prorata/hypervisor/internal/accounting"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap"
	"github.com/prorata-gpu/prorata/hypervisor/internal/tenantsock"
	"github.com/prorata-gpu/prorata/hypervisor/internal/timeslice"
)

// tenantServices is the allocator's watcher. It passes each change to a grant on to the components that keep
// something for that grant.
type tenantServices struct {
	dirs     *grantdir.Root
	arbiter  *timeslice.Arbiter
	swapper  *swap.Swapper
	sockets  *tenantsock.Server
	recorder *accounting.Recorder
	log      *slog.Logger
}

func (s *tenantServices) Started(grant ledger.Grant, asked, placed string) {
	s.serve(grant)
	s.recorder.Start(grant, asked, placed)
}

func (s *tenantServices) Changed(grant ledger.Grant) {
	s.arbiter.Put(grant)
	s.swapper.Put(grant)
}

func (s *tenantServices) Ended(grant ledger.Grant, reason string, final []grantdir.Usage) {
	s.recorder.End(grant, reason, final)
	s.sockets.Drop(grant.ID)
	s.arbiter.Drop(grant.ID)
	s.swapper.Drop(grant)
}

// serve lets a grant's processes ask to be measured, and be time-sliced and swapped.
func (s *tenantServices) serve(grant ledger.Grant) {
	s.Changed(grant)
	listener, err := s.dirs.Listen(grant)
	if err != nil {
		s.log.Error("cannot open a grant's socket; its CUDA context overhead is estimated, and it is not time-sliced",
			"grant", grant.ID, "error", err)
		return
	}
	s.sockets.Add(grant, listener)
}
