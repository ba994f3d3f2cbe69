package ascend

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/prorata-gpu/prorata/device"
)

const (
	managerNode = "/dev/davinci_manager"

	// Huawei's container runtime acts on these variables, whoever has set them.
	visibleDevices = "ASCEND_VISIBLE_DEVICES"
	runtimeOptions = "ASCEND_RUNTIME_OPTIONS"
	vnpuSpecs      = "ASCEND_VNPU_SPECS"
	// CANN reads this one: it picks among the devices that the process sees, by logic id.
	runtimeVisible = "ASCEND_RT_VISIBLE_DEVICES"
)

func chipNode(id int) string { return fmt.Sprint("/dev/davinci", id) }
func vnpuNode(id int) string { return fmt.Sprint("/dev/vdavinci", id) }

func (v *Vendor) exists(name string) bool {
	_, err := os.Stat(v.path(name))
	return err == nil
}

// Prepare finds the driver's files and device nodes for a whole chip.
func (v *Vendor) Prepare(d device.Device) (device.Edits, error) {
	edits := device.Edits{
		Env:     map[string]string{visibleDevices: fmt.Sprint(d.Index)},
		HostEnv: map[string]string{runtimeVisible: fmt.Sprint(v.chip(d).logicID)},
		Nodes:   []device.Node{{HostPath: v.path(chipNode(d.Index)), Path: chipNode(d.Index)}},
		Unset: []string{
			visibleDevices, runtimeOptions, vnpuSpecs, runtimeVisible, "ASCEND_RUNTIME_MOUNTS", "ASCEND_ALLOW_LINK",
		},
		Lists:  []string{visibleDevices, runtimeVisible},
		Hidden: []string{"/dev/davinci[0-9]*", "/dev/vdavinci[0-9]*"},
	}
	// Which of these exist depends on the generation of the chip and on the installer.
	for _, name := range []string{managerNode, "/dev/devmm_svm", "/dev/hisi_hdc", "/dev/dvpp_cmdlist"} {
		if v.exists(name) {
			edits.Nodes = append(edits.Nodes, device.Node{HostPath: v.path(name), Path: name})
		}
	}
	for _, name := range []string{
		driverDir + "/lib64", driverDir + "/include", driverDir + "/version.info", dcmiDir, "/etc/ascend_install.info",
		"/var/queue_schedule",
	} {
		if v.exists(name) {
			edits.Mounts = append(edits.Mounts, device.Mount{HostPath: v.path(name), Path: name, ReadOnly: true})
		}
	}
	for _, dir := range []string{driverDir + "/lib64/common", driverDir + "/lib64/driver"} {
		if v.exists(dir) {
			edits.LibraryPath = append(edits.LibraryPath, dir)
		}
		if v.exists(dir) && v.options.Root != "/" {
			edits.LibraryDirs = append(edits.LibraryDirs, v.path(dir))
		}
	}
	for _, dir := range []string{"/usr/local/bin", "/usr/local/sbin", driverDir + "/tools"} {
		if binary := filepath.Join(dir, "npu-smi"); v.exists(binary) {
			edits.Mounts = append(edits.Mounts, device.Mount{
				HostPath: v.path(binary),
				Path:     "/usr/local/bin/npu-smi",
				ReadOnly: true,
			})
			if v.options.Root != "/" {
				edits.ProgramDirs = []string{v.path(dir)}
			}
			break
		}
	}
	if !v.exists(managerNode) {
		return edits, fmt.Errorf("device node %s is missing; check that the Ascend driver is loaded",
			v.path(managerNode))
	}
	return edits, nil
}

// SliceEdits gives a tenant a vNPU without access to its chip. The variables are chosen so that Huawei's runtime, if it
// also runs, adds the same device and creates no vNPU of its own.
func (v *Vendor) SliceEdits(d device.Device, whole device.Edits, slice device.Slice) device.Edits {
	edits := whole
	edits.Env = map[string]string{
		visibleDevices: fmt.Sprint(slice.ID),
		runtimeOptions: "VIRTUAL",
		vnpuSpecs:      slice.Template,
	}
	edits.Nodes = slices.DeleteFunc(slices.Clone(whole.Nodes), func(node device.Node) bool {
		return node.Path == chipNode(d.Index)
	})
	// In the container, the driver expects a vNPU's node to have the name of a chip's node.
	edits.Nodes = append(edits.Nodes, device.Node{HostPath: v.path(vnpuNode(slice.ID)), Path: chipNode(slice.ID)})
	return edits
}
