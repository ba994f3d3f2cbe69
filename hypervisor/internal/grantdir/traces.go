package grantdir

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

var folderName = regexp.MustCompile(`^([0-9a-f]{12})-([0-9a-f]{32})$`)

// Trace is the name of a grant's folder, found in a process. Nothing says that it is a true one.
type Trace struct {
	ID, Secret string
	// Local means that the folder is or was in this root, and not in another hypervisor's.
	Local bool
}

// Traces returns the folders that a process was told of, has mounted, or counts its memory in.
func (r Root) Traces(p process.Identity) (traces []Trace, err error) {
	add := func(folder string) {
		if name := folderName.FindStringSubmatch(filepath.Base(folder)); name != nil {
			// A mount's path lacks the mount point of the file system that it comes from.
			traces = append(traces, Trace{name[1], name[2], strings.HasSuffix(r.dir, filepath.Dir(folder))})
		}
	}
	mounts, mountsErr := p.Mounts()
	for point, folder := range mounts {
		if filepath.Dir(point) == mountRoot {
			add(folder)
		}
	}
	// As in the stub, variables count only where no grant is mounted: a committed image has another tenant's.
	var environ []string
	var environErr error
	if len(traces) == 0 {
		environ, environErr = p.Environ()
	}
	for _, entry := range environ {
		if name, folder, _ := strings.Cut(entry, "="); strings.HasPrefix(name, device.GrantVariablePrefix) {
			add(folder)
		}
	}
	// A mapping is asked for and not a slot's lock, whose pid can outlive the process that took it.
	files, filesErr := p.MappedFiles()
	for _, path := range files {
		if filepath.Base(path) == usageName {
			add(filepath.Dir(path))
		}
	}
	return traces, errors.Join(environErr, mountsErr, filesErr)
}
