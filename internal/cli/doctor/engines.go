package doctor

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

// Engines says where the container engines have their config files and their sockets.
type Engines struct {
	DockerConfig, ContainerdConfig string
	HooksDirs                      []string
	// DockerHost and ContainerdAddress may be empty, for the doctor to find them.
	DockerHost, ContainerdAddress string
}

const (
	maxSettingsBytes = 1 << 20
	seeContainers    = "see docs/tasks/containers.md"
)

// readSettings returns nil once it has decoded a file. One that does not exist is skipped.
func readSettings(path string, decode func([]byte, any) error, into any) []Finding {
	text, err := textfile.ReadBytes(path, maxSettingsBytes)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return single(skip("%s does not exist", path))
	case errors.Is(err, os.ErrPermission):
		return single(warning("%v", err).fix(runAsRoot))
	case err != nil:
		return single(failure("%v", err).fix("correct the file"))
	}
	if err := decode(text, into); err != nil {
		return single(failure("%s: %v", path, err).fix("correct the file; %s", seeContainers))
	}
	return nil
}

// markFileOnly adds to each passed finding that only the config file was checked.
func markFileOnly(engine string, findings []Finding) []Finding {
	for i := range findings {
		if findings[i].Result == Passed {
			findings[i].Message += "; " + engine + " is not running, so only the file was checked"
		}
	}
	return findings
}

// engineUnreachable reports an engine that could not be queried. A missing socket means that it is not running, which
// is not a fault.
func engineUnreachable(engine, address string, err error) []Finding {
	switch {
	case errors.Is(err, os.ErrNotExist):
		return nil
	case errors.Is(err, os.ErrPermission):
		return single(warning("permission denied for %s at %s, so only its config file was checked", engine, address).
			fix(runAsRoot))
	}
	return single(warning("%s is not responding at %s, so only its config file was checked: %v", engine, address, err).
		fix("start %s, or give its address with --docker-host or --containerd-address", engine))
}

// checkKernel checks for mount_setattr, which the hook needs under any engine that uses prorata.
func checkKernel() []Finding {
	var name unix.Utsname
	// Distributions backport the system call, so probe it with an invalid descriptor instead of reading the version.
	err := unix.MountSetattr(-1, "", 0, &unix.MountAttr{})
	if !errors.Is(err, unix.ENOSYS) || unix.Uname(&name) != nil {
		return nil
	}
	return single(failure("Linux %s lacks mount_setattr, which prorata-hook needs",
		unix.ByteSliceToString(name.Release[:])).fix("upgrade to Linux 5.12 or later"))
}

func fixSetting(file, setting, value string) string {
	return fmt.Sprintf("in %s, set %s to %s", file, setting, value)
}
