package nomadsync

import (
	"path"
	"regexp"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// sandboxScanner lists the sandboxes on the host. Reading a mount table is slow, so it caches what it has read.
type sandboxScanner struct {
	known map[process.Identity]sandboxReading
}

type sandboxReading struct {
	sandbox *sandbox // nil if the namespace is no task's
	// count reaches 2 when the namespace has been read again. At first a runtime may have been setting it up.
	count int
}

func (s *sandboxScanner) sandboxes() (found []sandbox) {
	current := map[process.Identity]sandboxReading{}
	for _, p := range process.OnePerMountNamespace() {
		r := s.known[p]
		if r.count < 2 {
			mounts, _ := p.Mounts() // a process that has exited has none
			environ, _ := p.Environ()
			r = sandboxReading{sandboxOf(mounts, environ), r.count + 1}
		}
		current[p] = r
		if r.sandbox != nil {
			found = append(found, *r.sandbox)
		}
	}
	s.known = current
	return found
}

// taskDir matches the end of a task's directory: ALLOCATION/TASK.
var taskDir = regexp.MustCompile(`/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/([^/]+)$`)

// sandboxOf returns the sandbox that has these mounts, or nil. A task's directory is the root of a chroot, and a
// container has its subdirectory local. /alloc shows nothing, as Nomad does not mount it again after a reboot.
func sandboxOf(mounts map[string]string, environ []string) *sandbox {
	match := taskDir.FindStringSubmatch(mounts["/"])
	if match == nil {
		match = taskDir.FindStringSubmatch(path.Dir(mounts["/local"]))
	}
	if match == nil {
		return nil
	}
	s := &sandbox{allocationID: match[1], task: strings.NewReplacer(`\040`, " ", `\011`, "\t").Replace(match[2])}
	for point := range mounts {
		if path.Dir(point) == device.GrantsDir {
			s.mounted = append(s.mounted, path.Base(point))
		}
	}
	for _, entry := range environ {
		name, _, _ := strings.Cut(entry, "=")
		if id, ok := strings.CutPrefix(name, device.GrantVariablePrefix); ok {
			s.named = append(s.named, id)
		}
	}
	return s
}
