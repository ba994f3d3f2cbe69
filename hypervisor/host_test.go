package hypervisor

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/scheduler"
)

var self = allocator.Caller{PID: os.Getpid(), UID: os.Geteuid()}

// host is a hypervisor with two GPUs and an NPU. It does no background work until it is told to run.
type host struct {
	*Hypervisor
	t       *testing.T
	vendor  *ht.Vendor
	options Options
	client  *api.Client

	mu        sync.Mutex
	next      Options // what a reload reads
	rereadErr error

	// stop ends Run, and returns its result. It is set while the hypervisor runs.
	stop func() error
}

func newHost(t *testing.T, changes ...func(*Options)) *host {
	// The control socket's path just fits in an address, so those of the grants do not.
	dir := ht.TempDir(t)
	home := ht.Must(Claim(dir, filepath.Join(dir, strings.Repeat("x", max(95-len(dir), 1)), "c.sock")))
	h := &host{t: t, vendor: ht.NewVendor(ht.GPU(0), ht.GPU(1), ht.NPU(2)), client: api.NewClient(home.Socket)}
	h.options = Options{
		Home: home, Vendors: []device.Vendor{h.vendor}, Strategy: scheduler.CompactFirst{}, Log: ht.Log(),
		Reread: func() (Options, error) {
			h.mu.Lock()
			defer h.mu.Unlock()
			return h.next, h.rereadErr
		},
	}
	for _, change := range changes {
		change(&h.options)
	}
	h.next = h.options
	h.Hypervisor = ht.Must(Open(t.Context(), h.options))
	t.Cleanup(func() {
		h.shutDown()
		ht.Check(t, home.Close())
	})
	return h
}

// run returns once the control socket listens.
func (h *host) run() *host {
	ctx, cancel := context.WithCancel(context.Background())
	listening, result := make(chan struct{}), make(chan error, 1)
	h.ready = func() { close(listening) }
	go func() { result <- h.Run(ctx) }()
	select {
	case <-listening:
	case err := <-result:
		h.t.Fatalf("the hypervisor has not started: %v", err)
	}
	h.stop = func() error {
		cancel()
		h.stop = nil
		return <-result
	}
	return h
}

func (h *host) shutDown() {
	if h.stop != nil {
		ht.Check(h.t, h.stop())
	}
	h.Close()
}

func (h *host) reopen() *host {
	h.shutDown()
	h.Hypervisor = ht.Must(Open(h.t.Context(), h.options))
	return h
}

func (h *host) editSettings(err error, edit func(*Options)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rereadErr = err
	edit(&h.next)
}

func (h *host) ledgerPath() string { return filepath.Join(h.home.StateDir, "ledger.json") }

// grant returns the directory of a new grant.
func (h *host) grant(bytes uint64) string {
	r := ht.Must(h.allocator.Reserve(h.t.Context(), self, api.Request{MemoryBytes: bytes}, h.nomad))
	return ht.DirOf(r.Grant.ID, r.Edits)
}
