package grantdir

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

var dirName = regexp.MustCompile(`^([0-9a-f]{12})-([0-9a-f]{32})$`)

// Trace is the name of a grant's directory, found in a process. It may be forged.
type Trace struct {
	ID, Secret string
	// Local means that the directory is or was in this root, and not in another hypervisor's.
	Local bool
}

// Traces returns the directories that a process was told of, has mounted, or counts its memory in.
func (r *Root) Traces(p process.Identity) ([]Trace, error) {
	return tracesOf(p, r.path)
}

// TracedProcesses returns the pids of all processes that have a trace of any root's grant, by the grant's ID.
func TracedProcesses() (map[string][]int, error) {
	entries, err := os.ReadDir("/proc")
	pids := map[string][]int{}
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		p, goneErr := process.Identify(pid)
		if goneErr != nil {
			continue
		}
		traces, _ := tracesOf(p, "") // what could be read counts
		for _, trace := range traces {
			if !slices.Contains(pids[trace.ID], pid) {
				pids[trace.ID] = append(pids[trace.ID], pid)
			}
		}
	}
	return pids, err
}

func tracesOf(p process.Identity, root string) (traces []Trace, err error) {
	add := func(dir string) {
		if name := dirName.FindStringSubmatch(filepath.Base(dir)); name != nil {
			// A mount's path lacks the mount point of the file system that it comes from.
			traces = append(traces, Trace{name[1], name[2], strings.HasSuffix(root, filepath.Dir(dir))})
		}
	}
	mounts, mountsErr := p.Mounts()
	for point, dir := range mounts {
		if filepath.Dir(point) == device.GrantsDir {
			add(dir)
		}
	}
	// As in the stub, variables count only where no grant is mounted: a committed image has another tenant's.
	var environ []string
	var environErr error
	if len(traces) == 0 {
		environ, environErr = p.Environ()
	}
	for _, entry := range environ {
		if name, dir, _ := strings.Cut(entry, "="); strings.HasPrefix(name, device.GrantVariablePrefix) {
			add(dir)
		}
	}
	// A slot's lock is no proof, since the pid that it reports can outlive the process that took it.
	files, filesErr := p.MappedFiles()
	for _, path := range files {
		if filepath.Base(path) == usageName {
			add(filepath.Dir(path))
		}
	}
	return traces, errors.Join(environErr, mountsErr, filesErr)
}
