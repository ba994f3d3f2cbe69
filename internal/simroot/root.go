// Package simroot installs the simulator as drivers in a directory, which the product then uses like any other driver
// root. It also injects faults, and reads the simulator's ground truth.
package simroot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

const (
	driverVersion = "580.65.06"
	// nodeMajor is reserved for local use, so opening a simulated node reaches no real driver.
	nodeMajor = 60
)

// Root is the absolute path of a simulated driver root.
type Root string

// Create lays out a root in dir for a spec such as "h100:2", from the simulator's files in source.
// A root that is already there for the same spec keeps its state.
func Create(dir, spec, source string) (Root, error) {
	spec, version, err := cutCUDAVersion(spec)
	if err != nil {
		return "", err
	}
	spec, needsNodes := cutOption(spec, needNodesOption)
	spec, chosen, err := cutOptions(spec)
	if err != nil {
		return "", err
	}
	items, chips, err := cutNPUs(spec)
	if err != nil {
		return "", err
	}
	devices, err := parseGPUs(items, chosen.memoryBytes)
	if err != nil {
		return "", err
	}
	if needsNodes {
		if os.Geteuid() != 0 {
			return "", fmt.Errorf("the simulator's option %s needs root, to create the device nodes", needNodesOption)
		}
		for i := range devices {
			devices[i].NeedsNodes = 1
		}
	}
	dir, err = filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	r := Root(dir)
	steps := []func() error{
		func() error { return r.copyDriver(source, chosen.flags) },
		func() error { return r.makeNodes(devices) },
		func() error { return r.writeSpec(devices) },
		func() error { return r.writeState(devices, version) },
		func() error { return r.setOptions(chosen) },
	}
	if len(devices) == 0 {
		steps = []func() error{func() error { return os.RemoveAll(r.path(statePath)) }}
	}
	for _, step := range append(steps, func() error { return r.installNPUs(chips, source) }) {
		if err := step(); err != nil {
			return "", fmt.Errorf("cannot create the simulator in %s: %w", dir, err)
		}
	}
	return r, nil
}

// Edits makes a process on the host use the root in place of any real driver.
func (r Root) Edits() device.Edits {
	return device.Edits{
		Env:         map[string]string{"NVIDIA_DRIVER_ROOT": string(r), "ASCEND_DRIVER_ROOT": string(r)},
		LibraryDirs: []string{r.path(libraryDir()), r.path(npuLibraryDir)},
		ProgramDirs: []string{r.path("/usr/bin"), r.path(npuProgramDir)},
	}
}

func (r Root) path(name string) string {
	return filepath.Join(string(r), name)
}

// libraryDir is where this host's distribution would install the driver.
func libraryDir() string {
	byArch := map[string]string{
		"amd64": "/usr/lib/x86_64-linux-gnu",
		"arm64": "/usr/lib/aarch64-linux-gnu",
	}
	multiarch := byArch[runtime.GOARCH]
	if _, err := os.Stat(multiarch); err == nil {
		return multiarch
	}
	return "/usr/lib64"
}

func (r Root) write(name string, data []byte, perm fs.FileMode) error {
	if err := fsutil.MkdirAll(filepath.Dir(r.path(name)), 0o755); err != nil {
		return err
	}
	// Leave an unchanged file alone. Replacing it would leave running tasks' mounts on a deleted inode.
	if old, err := os.ReadFile(r.path(name)); err == nil && slices.Equal(old, data) {
		return nil
	}
	return fsutil.Write(r.path(name), data, perm)
}

// driverFiles maps paths in the root to the simulator's files.
func driverFiles() map[string]string {
	return map[string]string{
		libraryDir() + "/libcuda.so." + driverVersion:      "libcuda.so.1",
		libraryDir() + "/libnvidia-ml.so." + driverVersion: "libnvidia-ml.so.1",
		"/usr/bin/nvidia-smi":                              "nvidia-smi",
	}
}

func driverLinks() []device.Link {
	return []device.Link{
		{Path: libraryDir() + "/libcuda.so.1", Target: "libcuda.so." + driverVersion},
		{Path: libraryDir() + "/libcuda.so", Target: "libcuda.so.1"},
		{Path: libraryDir() + "/libnvidia-ml.so.1", Target: "libnvidia-ml.so." + driverVersion},
	}
}

func (r Root) copyDriver(source string, flags optionFlags) error {
	for path, name := range driverFiles() {
		if name == "libnvidia-ml.so.1" && flags&cgroupLimits != 0 {
			name = "libnvidia-ml-limits.so.1"
		}
		data, err := os.ReadFile(filepath.Join(source, name))
		if err == nil {
			err = r.write(path, data, 0o755)
		}
		if err != nil {
			return err
		}
	}
	for _, link := range driverLinks() {
		if err := os.Symlink(link.Target, r.path(link.Path)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func controlNodes() map[string]uint32 {
	return map[string]uint32{"/dev/nvidiactl": 255, "/dev/nvidia-uvm": 254}
}

func gpuNode(gpu deviceEntry) string {
	return fmt.Sprint("/dev/nvidia", gpu.Index)
}

// makeNodes creates device nodes. Without the privilege it creates plain files, which the integrations skip. The
// simulator itself needs the nodes only under [needNodesOption].
func (r Root) makeNodes(devices []deviceEntry) error {
	nodes := controlNodes()
	for _, d := range devices {
		nodes[gpuNode(devices[d.Card])] = devices[d.Card].Index
	}
	return r.makeNodesOf(nodeMajor, nodes)
}

func (r Root) makeNodesOf(major uint32, nodes map[string]uint32) error {
	if err := fsutil.MkdirAll(r.path("/dev"), 0o755); err != nil {
		return err
	}
	for name, minor := range nodes {
		err := unix.Mknod(r.path(name), unix.S_IFCHR, int(unix.Mkdev(major, minor)))
		if errors.Is(err, fs.ErrPermission) {
			err = r.write(name, nil, 0o666)
		} else if err == nil {
			err = os.Chmod(r.path(name), 0o666)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("make %s: %w", name, err)
		}
	}
	return nil
}

// writeSpec leaves a CDI spec, as `nvidia-ctk cdi generate` does on a real host. MIG instances
// depend on it: for them the toolkit's library needs the kernel driver.
func (r Root) writeSpec(devices []deviceEntry) error {
	node := func(path string) *specs.DeviceNode {
		return &specs.DeviceNode{Path: path, HostPath: r.path(path)}
	}
	spec := specs.Spec{Version: "0.5.0", Kind: "nvidia.com/gpu"}
	common := &spec.ContainerEdits
	for _, path := range slices.Sorted(maps.Keys(controlNodes())) {
		common.DeviceNodes = append(common.DeviceNodes, node(path))
	}
	for _, path := range slices.Sorted(maps.Keys(driverFiles())) {
		common.Mounts = append(common.Mounts, &specs.Mount{
			HostPath:      r.path(path),
			ContainerPath: path,
			Options:       []string{"ro", "bind"},
		})
	}
	common.Mounts = append(common.Mounts, &specs.Mount{
		HostPath:      r.path(statePath),
		ContainerPath: "/" + statePath,
		Options:       []string{"bind"},
	})
	links := &specs.Hook{
		HookName: "createContainer",
		Path:     "/usr/bin/nvidia-cdi-hook",
		Args:     []string{"nvidia-cdi-hook", "create-symlinks"},
	}
	for _, link := range driverLinks() {
		links.Args = append(links.Args, "--link", link.Target+"::"+link.Path)
	}
	common.Hooks = []*specs.Hook{links}
	for _, d := range devices {
		edits := specs.ContainerEdits{DeviceNodes: []*specs.DeviceNode{node(gpuNode(devices[d.Card]))}}
		spec.Devices = append(spec.Devices, specs.Device{Name: d.uuid(), ContainerEdits: edits})
	}

	data, err := json.MarshalIndent(spec, "", "  ")
	if err != nil {
		return err
	}
	return r.write("/etc/cdi/nvidia.json", data, 0o644)
}

func (r Root) writeState(devices []deviceEntry, cudaVersion uint32) error {
	same := false
	// A state that cannot be read is replaced, like one for other devices.
	_ = r.withState(func(s *state, _ *os.File) error {
		same = slices.EqualFunc(s.Devices[:s.DeviceCount], devices, func(a, b deviceEntry) bool {
			return a.UUID == b.UUID && a.TotalBytes == b.TotalBytes
		})
		if same {
			s.CUDAVersion = cudaVersion
			s.HostNamespace = pidNamespace()
			for i, d := range devices {
				s.Devices[i].NeedsNodes = d.NeedsNodes
			}
		}
		return nil
	})
	if same {
		return nil
	}
	return r.newState(devices, cudaVersion)
}
