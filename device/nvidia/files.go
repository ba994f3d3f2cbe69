package nvidia

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/nvidia-container-toolkit/pkg/nvcdi"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/prorata-gpu/prorata/device"
)

// noDevices is the initial value of a tenant's CUDA_VISIBLE_DEVICES. Only the stub replaces it, so this fails closed: a
// tenant that runs without the stub sees no GPU. See stub/cuda/visible_devices.h.
const noDevices = "prorata-stub-not-loaded"

// Prepare finds the driver's libraries, binaries and device nodes for a device. It generates CDI edits with the
// container toolkit's library, and falls back to the CDI spec that the toolkit has written on the host.
func (v *Vendor) Prepare(d device.Device) (device.Edits, error) {
	host := device.Edits{
		Env:        map[string]string{"CUDA_VISIBLE_DEVICES": noDevices, "PRORATA_DEVICES": ""},
		RuntimeEnv: map[string]string{"NVIDIA_VISIBLE_DEVICES": "void"},
		CompatDirs: []string{"/usr/local/cuda/compat"},
	}
	lib, err := v.library()
	if err != nil {
		return host, err
	}
	if v.root != "/" {
		path, err := v.findLibrary()
		if err != nil {
			return host, err
		}
		host.LibraryDirs = []string{filepath.Dir(path)}
		host.ProgramDirs = []string{filepath.Join(v.root, "usr/bin")}
	}

	loadErr := v.loadUnifiedMemory()
	found, err := v.generateCDIEdits(lib, d.UUID)
	if err != nil {
		var specErr error
		found, specErr = v.readSpec(d.UUID)
		if specErr != nil {
			return host, fmt.Errorf("cannot find the NVIDIA driver's files: %w; %w", err, specErr)
		}
	}
	return device.Merge(host, withSonames(fromCDI(found...))), loadErr
}

// DaemonSockets returns the paths at which the persistence daemon, the fabric manager and MPS may be
// listening. Prepare mounts those that exist at the time.
func (v *Vendor) DaemonSockets() []string {
	paths := []string{filepath.Join(v.root, "tmp/nvidia-mps")}
	for _, run := range []string{"run", "var/run"} {
		for _, daemon := range []string{"nvidia-persistenced", "nvidia-fabricmanager"} {
			paths = append(paths, filepath.Join(v.root, run, daemon, "socket"))
		}
	}
	return paths
}

// loadUnifiedMemory creates /dev/nvidia-uvm if it is missing. CUDA needs it and creates it on first use, which an
// isolated task cannot do.
func (v *Vendor) loadUnifiedMemory() error {
	if _, err := os.Stat(filepath.Join(v.root, "dev/nvidia-uvm")); err == nil {
		return nil
	}
	err := exec.Command(filepath.Join(v.root, "usr/bin/nvidia-modprobe"), "-u", "-c", "0").Run()
	if err != nil {
		return fmt.Errorf("/dev/nvidia-uvm is missing, and \"nvidia-modprobe -u -c 0\" could not create it: %w", err)
	}
	return nil
}

func (v *Vendor) generateCDIEdits(lib nvml.Interface, uuid string) ([]specs.ContainerEdits, error) {
	toolkit, err := nvcdi.New(
		nvcdi.WithMode(nvcdi.ModeNvml),
		nvcdi.WithNvmlLib(openLibrary{lib}),
		nvcdi.WithDriverRoot(v.root),
		nvcdi.WithLogger(nopLogger{}),
		nvcdi.WithFeatureFlags(nvcdi.FeatureDisableNvsandboxUtils),
	)
	if err != nil {
		return nil, err
	}
	common, err := toolkit.GetCommonEdits()
	if err != nil {
		return nil, err
	}
	devices, err := toolkit.GetDeviceSpecsByID(uuid)
	if err != nil {
		return nil, err
	}
	edits := []specs.ContainerEdits{*common.ContainerEdits}
	for _, d := range devices {
		edits = append(edits, d.ContainerEdits)
	}
	return edits, nil
}

func (v *Vendor) readSpec(uuid string) ([]specs.ContainerEdits, error) {
	var dirs []string
	for _, dir := range cdi.DefaultSpecDirs {
		dirs = append(dirs, filepath.Join(v.root, dir))
	}
	cache, err := cdi.NewCache(cdi.WithSpecDirs(dirs...), cdi.WithAutoRefresh(false))
	if err != nil {
		return nil, fmt.Errorf("cannot read the CDI specs: %w", err)
	}
	d := cache.GetDevice("nvidia.com/gpu=" + uuid)
	if d == nil {
		return nil, errors.New(
			"no CDI spec lists the device; generate one with \"nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml\"")
	}
	return []specs.ContainerEdits{d.GetSpec().ContainerEdits, d.ContainerEdits}, nil
}

// fromCDI keeps the files, links and nodes. It drops the variables, because NVIDIA_VISIBLE_DEVICES makes Nomad's docker
// driver switch runtimes, and the hooks, because the integrations run none.
func fromCDI(all ...specs.ContainerEdits) device.Edits {
	var edits device.Edits
	for _, source := range all {
		for _, mount := range source.Mounts {
			if mount.HostPath == os.DevNull {
				continue // such a mount is a signal to NVIDIA's runtime, and not a driver file
			}
			edits.Mounts = append(edits.Mounts, device.Mount{
				HostPath: mount.HostPath, Path: mount.ContainerPath, ReadOnly: slices.Contains(mount.Options, "ro"),
			})
		}
		for _, node := range source.DeviceNodes {
			hostPath := node.HostPath
			if hostPath == "" {
				hostPath = node.Path
			}
			edits.Nodes = append(edits.Nodes, device.Node{HostPath: hostPath, Path: node.Path})
		}
		for _, hook := range source.Hooks {
			if !slices.Contains(hook.Args, "create-symlinks") {
				continue
			}
			for _, arg := range hook.Args {
				if target, path, ok := strings.Cut(arg, "::"); ok {
					edits.Links = append(edits.Links, device.Link{Path: path, Target: target})
				}
			}
		}
	}
	return edits
}

// withSonames adds a symbolic link for each library's SONAME. Specs from older toolkits leave that to ldconfig.
func withSonames(edits device.Edits) device.Edits {
	for _, mount := range edits.Mounts {
		dir, name := filepath.Split(mount.Path)
		if !strings.Contains(name, ".so.") {
			continue
		}
		soname := sonameOf(mount.HostPath)
		path := filepath.Join(dir, soname)
		linked := slices.ContainsFunc(edits.Links, func(l device.Link) bool { return l.Path == path })
		mounted := slices.ContainsFunc(edits.Mounts, func(m device.Mount) bool { return m.Path == path })
		if soname != "" && !linked && !mounted {
			edits.Links = append(edits.Links, device.Link{Path: path, Target: name})
		}
	}
	return edits
}

// sonameOf returns "" for a file that has none.
func sonameOf(path string) string {
	library, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = library.Close() }()
	if names, _ := library.DynString(elf.DT_SONAME); len(names) > 0 {
		return names[0]
	}
	return ""
}

// openLibrary is NVML for the toolkit, which would start and shut down what is already running. That changes
// go-nvml's reference count, which LookupSymbol reads without a lock in other goroutines.
type openLibrary struct{ nvml.Interface }

func (openLibrary) Init() nvml.Return     { return nvml.SUCCESS }
func (openLibrary) Shutdown() nvml.Return { return nvml.SUCCESS }
