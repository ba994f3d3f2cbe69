// Package grantdir keeps the directories through which tenants learn their limits and report their use. The
// directories outlive the hypervisor, and their files are never replaced.
//
// Tenants can reach these files, and can stall an open with a lease, or a write or an unlink with a write of
// their own. So each file is opened once, before its tenant can know of it, and kept open, which rules leases
// out. Limits are changed through a mapping. The calls that remain have a deadline, and callers make them
// under no lock.
package grantdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

const (
	limitsName  = "limits"
	usageName   = "usage"
	socketName  = "socket"
	preloadName = "ld.so.preload"

	// stallTimeout is how long a call that a tenant can stall is waited for. It goes on in the background.
	stallTimeout = time.Second
)

// Root is the directory that holds the grants' directories. Anyone can pass through it, and only the
// hypervisor can list it. It is safe for concurrent use.
type Root struct {
	// SwapPreload is what swappable tenants preload. It may be set before any other use.
	SwapPreload []string

	path    string
	preload []string
	log     *slog.Logger

	open   sync.Map // of *files, by grant ID
	calls  deadline.Calls
	growth growthWatch
	space  condition.Condition
}

// NewRoot returns the root at an existing directory, for tenants that preload some libraries. The caller must
// Close it.
func NewRoot(path string, preload []string, log *slog.Logger) (*Root, error) {
	for _, library := range preload {
		if strings.ContainsAny(library, " :\t\n$") {
			return nil, fmt.Errorf("cannot use %q in LD_PRELOAD, because the path contains a space, "+
				"colon or dollar sign; install prorata under a different path", library)
		}
	}
	return &Root{path: path, preload: preload, log: log}, os.Chmod(path, 0o711)
}

// Close closes the grants' files, and leaves them in place.
func (r *Root) Close() {
	r.each((*files).close)
}

// preloadOf never leaves a tenant without a stub: the ordinary one refuses a swappable grant.
func (r *Root) preloadOf(grant ledger.Grant) []string {
	if grant.Swappable && len(r.SwapPreload) > 0 {
		return r.SwapPreload
	}
	return r.preload
}

func (r *Root) dirOf(grant ledger.Grant) string {
	return filepath.Join(r.path, grant.ID+"-"+grant.Secret)
}

// filesOf returns files that read as empty and refuse changes if the grant's directory has been removed.
func (r *Root) filesOf(grant ledger.Grant) *files {
	if found, ok := r.open.Load(grant.ID); ok {
		return found.(*files)
	}
	return &files{closed: true}
}

func (r *Root) each(visit func(*files)) {
	for _, found := range r.open.Range {
		visit(found.(*files))
	}
}

// Create makes a grant's directory, whole or not at all.
func (r *Root) Create(grant ledger.Grant) error {
	dir := r.dirOf(grant)
	draft := dir + ".new"
	err := r.fill(draft, grant)
	if err == nil {
		err = os.Rename(draft, dir)
	}
	if err == nil {
		err = r.adopt(grant)
	}
	if err == nil {
		return nil
	}
	r.forget(grant)
	err = errors.Join(withoutPath(err), os.RemoveAll(draft), os.RemoveAll(dir))
	if errors.Is(err, syscall.ENOSPC) {
		r.checkSpace()
	}
	return fmt.Errorf("cannot create the grant's directory in %s: %w", r.path, err)
}

func (r *Root) fill(dir string, grant ledger.Grant) error {
	limits, err := encodeLimits(grant)
	if err != nil {
		return err
	}
	if err := fsutil.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, file := range []struct {
		name string
		data []byte
		perm fs.FileMode
	}{
		{limitsName, limits, 0o644},
		{usageName, emptyUsage(grant), 0o666},
		{preloadName, []byte(strings.Join(r.preloadOf(grant), "\n") + "\n"), 0o644},
	} {
		// No sync: a tenant does not outlive its host, and Restore repairs what a power cut leaves.
		path := filepath.Join(dir, file.name)
		if err := os.WriteFile(path, file.data, file.perm); err != nil {
			return err
		}
		if err := os.Chmod(path, file.perm); err != nil {
			return err
		}
	}
	// Where the directory is mounted, this leads to the tenant's root. The Nomad plugin names mounts through it.
	return os.Symlink("../../..", filepath.Join(dir, "root"))
}

// adopt opens the files of a grant's directory, and keeps them. Those that fail are tried again by Run.
func (r *Root) adopt(grant ledger.Grant) error {
	f := &files{id: grant.ID, dir: r.dirOf(grant), usageSize: usageFileSize(grant)}
	err := f.open()
	r.open.Store(grant.ID, f)
	r.watchGrowth(f)
	return err
}

func (r *Root) forget(grant ledger.Grant) {
	if found, ok := r.open.LoadAndDelete(grant.ID); ok {
		found.(*files).close()
	}
}

// Remove deletes the directory of a grant that has ended. A tenant can stall it for up to a second.
func (r *Root) Remove(grant ledger.Grant) error {
	f := r.filesOf(grant)
	r.forget(grant)
	return r.removeDir(r.dirOf(grant), f.endUnmarked.Load())
}

func (r *Root) removeDir(dir string, markFirst bool) error {
	err := deadline.Run(context.Background(), &r.calls, "remove "+dir, stallTimeout, func() error {
		if markFirst {
			markEndedAfterLease(dir)
		}
		return os.RemoveAll(dir)
	})
	if errors.Is(err, deadline.ErrHung) {
		return errors.New("the directory is busy; it will be removed when the tenant's last write or file lease ends")
	}
	return withoutPath(err)
}

// withoutPath keeps a grant's secret out of messages.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		return linkErr.Err
	}
	return err
}
