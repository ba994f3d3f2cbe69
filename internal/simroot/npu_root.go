package simroot

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const (
	ascendDir     = "/usr/local/Ascend"
	npuLibraryDir = ascendDir + "/driver/lib64/driver"
	npuProgramDir = "/usr/local/bin"
	npuNodeMajor  = nodeMajor + 1
)

// NPUProgram returns the path of the root's npu-smi.
func (r Root) NPUProgram() string { return r.path(npuProgramDir + "/npu-smi") }

// installNPUs installs the Ascend driver, or with no chips removes it. The same chips keep their vNPUs.
func (r Root) installNPUs(chips []npuChip, source string) error {
	same := func(a, b npuChip) bool {
		return a.Die == b.Die && a.Card == b.Card && a.Templates == b.Templates
	}
	old, _ := r.readNPUs() // a state that cannot be read is replaced, like one for other chips
	kept := len(chips) > 0 && slices.EqualFunc(old.chips(), chips, same)
	if !kept {
		stale, _ := filepath.Glob(r.path("/dev/*davinci*"))
		for _, path := range append(stale, r.path(npuStatePath)) {
			if err := os.RemoveAll(path); err != nil {
				return err
			}
		}
	}
	if len(chips) == 0 {
		return os.RemoveAll(r.path(npuLibraryDir + "/libdcmi.so"))
	}

	for _, path := range []string{npuLibraryDir + "/libdcmi.so", npuProgramDir + "/npu-smi"} {
		data, err := os.ReadFile(filepath.Join(source, filepath.Base(path)))
		if err == nil {
			err = r.write(path, data, 0o755)
		}
		if err != nil {
			return err
		}
	}
	if err := r.makeNPUNodes(chips); err != nil || kept {
		return err
	}
	state := npuState{Magic: npuMagic, Version: npuVersion, ChipCount: uint32(len(chips))}
	copy(state.Chips[:], chips)
	data, err := binary.Append(nil, binary.NativeEndian, state)
	if err != nil {
		return err
	}
	return r.write(npuStatePath, data, 0o644)
}

// makeNPUNodes creates the chips' device nodes. The simulated library creates those of vNPUs.
func (r Root) makeNPUNodes(chips []npuChip) error {
	nodes := map[string]uint32{"/dev/davinci_manager": 99, "/dev/devmm_svm": 98, "/dev/hisi_hdc": 97}
	for _, chip := range chips {
		nodes[fmt.Sprint("/dev/davinci", chip.PhysicalID)] = chip.PhysicalID
		// The first half of the chips are on NUMA node 0, and the rest on node 1.
		numa := fmt.Appendln(nil, chip.PhysicalID*2/(chips[len(chips)-1].PhysicalID+1))
		path := fmt.Sprintf("/sys/bus/pci/devices/0000:%02x:00.0/numa_node", 0x81+4*chip.PhysicalID)
		if err := r.write(path, numa, 0o644); err != nil {
			return err
		}
	}
	return r.makeNodesOf(npuNodeMajor, nodes)
}
