package allocator_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"sync"
	"syscall"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

var errCrashed = errors.New("the hypervisor has crashed")

type diskMode int

const (
	diskWorks diskMode = iota
	diskFull
	// diskFailsLate replaces the ledger and then reports an error, as when the directory cannot be synced.
	diskFailsLate
)

// faults injects a failing disk and a crash. A crashed allocator runs on, but none of its I/O happens.
type faults struct {
	journalPath string

	mu      sync.Mutex
	disk    diskMode
	fuse    int // counts the steps down to the crash, if it is positive
	crashed bool
	// journal is the partitions' file as it was at the crash. Its writes cannot be intercepted, and so are undone.
	journal   []byte
	steps     []string
	hooks     map[string]func()
	published []publication
}

// publication is a state, with its encoding at the time that it was published.
type publication struct {
	state   *ledger.State
	encoded string
}

func encode(state *ledger.State) string { return string(ht.Must(json.Marshal(state))) }

func (f *faults) edit(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

func (f *faults) setDisk(mode diskMode) { f.edit(func() { f.disk = mode }) }

// crashAt loses the nth step from now, and all later ones.
func (f *faults) crashAt(n int) { f.edit(func() { f.fuse = n }) }

func (f *faults) crash() { f.edit(f.crashLocked) }

func (f *faults) crashLocked() {
	if !f.crashed {
		f.crashed, f.fuse = true, 0
		f.journal, _ = os.ReadFile(f.journalPath) // there is none before the first slice
	}
}

func (f *faults) hasCrashed() (crashed bool) {
	f.edit(func() { crashed = f.crashed })
	return crashed
}

func (f *faults) revive(t ht.T) {
	f.edit(func() {
		f.crashed = false
		ht.Check(t, os.RemoveAll(f.journalPath))
		if f.journal != nil {
			ht.Check(t, os.WriteFile(f.journalPath, f.journal, 0o600))
		}
	})
}

// before runs a function once, before the next call with a name.
func (f *faults) before(name string, hook func()) {
	f.edit(func() { f.hooks = map[string]func(){name: hook} })
}

func (f *faults) runHook(name string) {
	var hook func()
	f.edit(func() {
		hook = f.hooks[name]
		delete(f.hooks, name)
	})
	if hook != nil {
		hook()
	}
}

// takeSteps returns the steps since the last call.
func (f *faults) takeSteps() (steps []string) {
	f.edit(func() { steps, f.steps = f.steps, nil })
	return steps
}

// step comes before each piece of I/O, and returns an error if that is lost.
func (f *faults) step(name string) error {
	f.runHook(name)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fuse--
	if f.fuse == 0 {
		f.crashLocked()
	}
	if f.crashed {
		return errCrashed
	}
	f.steps = append(f.steps, name)
	return nil
}

func (f *faults) do(name string, work func(ledger.Grant) error, grant ledger.Grant) error {
	if err := f.step(name); err != nil {
		return err
	}
	return work(grant)
}

type faultyStore struct {
	*ledger.Ledger
	faults *faults
}

func (s faultyStore) Save(state *ledger.State) error {
	if err := s.faults.step("save"); err != nil {
		return err
	}
	var mode diskMode
	s.faults.edit(func() { mode = s.faults.disk })
	switch mode {
	case diskFull:
		return syscall.ENOSPC
	case diskFailsLate:
		return cmp.Or[error](s.Ledger.Save(state), syscall.EIO)
	default:
		return s.Ledger.Save(state)
	}
}

func (s faultyStore) Publish(state *ledger.State) {
	_ = s.faults.step("publish") // it is a point at which to crash, and no I/O
	s.faults.edit(func() { s.faults.published = append(s.faults.published, publication{state, encode(state)}) })
	s.Ledger.Publish(state)
}

type faultyDirs struct {
	*grantdir.Root
	faults *faults
}

func (d faultyDirs) Create(g ledger.Grant) error { return d.faults.do("create", d.Root.Create, g) }
func (d faultyDirs) Update(g ledger.Grant) error { return d.faults.do("update", d.Root.Update, g) }
func (d faultyDirs) Remove(g ledger.Grant) error { return d.faults.do("remove", d.Root.Remove, g) }

func (d faultyDirs) MarkEnded(g ledger.Grant) error {
	return d.faults.do("mark ended", d.Root.MarkEnded, g)
}

func (d faultyDirs) Usage(g ledger.Grant) []grantdir.Usage {
	defer d.faults.runHook("usage returns")
	return d.Root.Usage(g)
}

func (d faultyDirs) MakeSpace() {
	d.faults.runHook("make space")
	d.Root.MakeSpace()
}
