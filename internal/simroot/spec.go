package simroot

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

type model struct {
	name                  string
	totalMiB, reservedMiB uint64
	major, minor          uint32
	multiprocessors       uint32
	mig                   bool
}

func models() map[string]model {
	return map[string]model{
		"t4":        {"Tesla T4", 15360, 444, 7, 5, 40, false},
		"v100":      {"Tesla V100-PCIE-32GB", 32768, 274, 7, 0, 80, false},
		"a10":       {"NVIDIA A10", 23028, 438, 8, 6, 72, false},
		"a100":      {"NVIDIA A100-SXM4-80GB", 81920, 766, 8, 0, 108, true},
		"a100-pcie": {"NVIDIA A100 80GB PCIe", 81920, 766, 8, 0, 108, true},
		"l4":        {"NVIDIA L4", 23034, 468, 8, 9, 58, false},
		"l40s":      {"NVIDIA L40S", 46068, 608, 8, 9, 142, false},
		"rtx4090":   {"NVIDIA GeForce RTX 4090", 24564, 482, 8, 9, 128, false},
		"h100":      {"NVIDIA H100 80GB HBM3", 81559, 480, 9, 0, 132, true},
		"h200":      {"NVIDIA H200", 143771, 614, 9, 0, 132, true},
		"gb10":      {"NVIDIA GB10", 122570, 0, 12, 1, 48, false},
		"unknown":   {"Unlisted Prototype 16GB", 16384, 384, 9, 0, 64, false},
	}
}

// A GPU has seven slices of compute and eight of memory.
const computeSlices, memorySlices = 7, 8

// profile is a size of MIG instance.
type profile struct {
	compute, memory uint32
	// ids are the GPU instance ids that instances of this size get, in order.
	ids []uint32
}

func profiles() map[string]*profile {
	return map[string]*profile{
		"1g": {1, 1, []uint32{9, 10, 11, 12, 13, 7, 8}},
		"2g": {2, 2, []uint32{3, 4, 5}},
		"3g": {3, 4, []uint32{2, 1}},
		"4g": {4, 4, []uint32{1}},
		"7g": {7, 8, []uint32{0}},
	}
}

// cutCUDAVersion takes a suffix such as "@12.8" off a spec, and returns it as CUDA numbers versions.
func cutCUDAVersion(spec string) (string, uint32, error) {
	spec, name, given := strings.Cut(spec, "@")
	if !given {
		return spec, 13000, nil
	}
	for major, lastMinor := range map[uint32]uint32{12: 9, 13: 2} {
		for minor := range lastMinor + 1 {
			if name == fmt.Sprintf("%d.%d", major, minor) {
				return spec, 1000*major + 10*minor, nil
			}
		}
	}
	return "", 0, fmt.Errorf("unknown simulated CUDA version %q; use 12.0 to 12.9, or 13.0 to 13.2", name)
}

// parseItem reads one item of a spec, such as "a100/3g+2g:1".
func parseItem(item string) (name, layout string, count int, err error) {
	kind, number, counted := strings.Cut(strings.ToLower(strings.TrimSpace(item)), ":")
	name, layout, _ = strings.Cut(kind, "/")
	if !counted {
		return name, layout, 1, nil
	}
	count, err = strconv.Atoi(number)
	if err != nil || count < 1 {
		err = fmt.Errorf("%q needs a count of at least 1, as in h100:2", item)
	}
	return name, layout, count, err
}

// cutSerial removes a suffix such as "#1" from a model. The serial determines the GPU's UUID, and defaults to its
// index.
func cutSerial(model string, index uint32) (string, uint32, error) {
	model, text, given := strings.Cut(model, "#")
	if !given {
		return model, index, nil
	}
	serial, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		err = errors.New("a serial is a small number, as in h100#1")
	}
	return model, uint32(serial), err
}

// parseGPUs turns items such as "h100:2" into the table of devices. Unless it is zero, usableBytes replaces each
// model's memory.
func parseGPUs(items []string, usableBytes uint64) ([]deviceEntry, error) {
	var table []deviceEntry
	var gpuCount uint32
	for _, item := range items {
		name, layout, count, err := parseItem(item)
		if err != nil {
			return nil, err
		}
		name, serial, err := cutSerial(name, gpuCount)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", item, err)
		}
		m, ok := models()[name]
		if !ok {
			known := append(slices.Sorted(maps.Keys(models())), slices.Sorted(maps.Keys(npuModels()))...)
			return nil, fmt.Errorf("unknown simulated model %q; use one of %s", name, strings.Join(known, ", "))
		}
		if usableBytes != 0 {
			m.totalMiB = m.reservedMiB + usableBytes>>20
		}
		for n := range uint32(min(count, maxDevices+1)) {
			gpu := m.gpu(gpuCount, uint32(len(table)), serial+n)
			instances, err := m.instances(&gpu, layout, serial+n)
			if err != nil {
				return nil, fmt.Errorf("%q: %w", item, err)
			}
			if slices.ContainsFunc(table, func(other deviceEntry) bool { return other.UUID == gpu.UUID }) {
				return nil, fmt.Errorf("%q: there already is a %s#%d", item, name, serial+n)
			}
			table = append(append(table, gpu), instances...)
			gpuCount++
			if len(table) > maxDevices {
				return nil, fmt.Errorf("the simulator supports at most %d GPUs and MIG instances in total", maxDevices)
			}
		}
	}
	// The first half of the GPUs are on NUMA node 0, and the rest on node 1.
	for i := range table {
		table[i].NUMANode = table[table[i].Card].Index * 2 / gpuCount
	}
	return table, nil
}

func (m model) gpu(index, position, serial uint32) deviceEntry {
	gpu := deviceEntry{
		TotalBytes: m.totalMiB << 20, ReservedBytes: m.reservedMiB << 20,
		Card: position, Index: index, InstanceID: noInstance, PCIBus: 0x18 + 3*index,
		CapabilityMajor: m.major, CapabilityMinor: m.minor, Multiprocessors: m.multiprocessors,
	}
	if m.mig {
		gpu.Slices = computeSlices
	}
	gpu.identify(m.name, "GPU", fmt.Sprint(m.name, serial))
	return gpu
}

func (m model) instances(gpu *deviceEntry, layout string, serial uint32) ([]deviceEntry, error) {
	if layout == "" {
		return nil, nil
	}
	if !m.mig {
		return nil, fmt.Errorf("the %s does not support MIG", m.name)
	}
	gpu.MIGEnabled = 1
	var instances []deviceEntry
	var compute, memory uint32
	sizes := profiles()
	for size := range strings.SplitSeq(layout, "+") {
		p, ok := sizes[size]
		if !ok {
			return nil, fmt.Errorf("unknown MIG size %q; use 1g, 2g, 3g, 4g or 7g", size)
		}
		compute += p.compute
		memory += p.memory
		if compute > computeSlices || memory > memorySlices {
			return nil, fmt.Errorf("the MIG instances %s do not fit on one GPU", layout)
		}
		instance := *gpu
		instance.MIGEnabled = 0
		instance.Slices = p.compute
		instance.Index = uint32(len(instances))
		instance.InstanceID = p.ids[0]
		p.ids = p.ids[1:]
		instance.Multiprocessors = m.multiprocessors / computeSlices * p.compute
		instance.TotalBytes = (m.totalMiB - m.reservedMiB) / memorySlices &^ 127 * uint64(p.memory) << 20
		if instance.TotalBytes == 0 {
			return nil, errors.New("MIG needs memory=1GiB or more")
		}
		instance.ReservedBytes = 0
		name := fmt.Sprintf("%s MIG %s.%dgb", m.name, size, (instance.TotalBytes+1<<30-1)>>30)
		instance.identify(name, "MIG", fmt.Sprint(name, serial, instance.InstanceID))
		instances = append(instances, instance)
	}
	return instances, nil
}

// identify sets a device's name and UUID. The same seed always gives the same UUID.
func (d *deviceEntry) identify(name, prefix, seed string) {
	sum := sha256.Sum256([]byte(seed))
	d.Name = [64]byte{}
	d.UUID = [48]byte{}
	d.UUIDBytes = [16]byte(sum[:16])
	copy(d.Name[:], name)
	copy(d.UUID[:], fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16]))
}
