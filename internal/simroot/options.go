package simroot

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// An option is an item of a spec that names no device. Each makes the simulator stricter, in a way that would break
// a program that was written against its defaults.
const (
	// needNodesOption makes CUDA and NVML need their device nodes.
	needNodesOption = "need-nodes"
	// realMemoryOption makes the driver take memory as much, and as late, as a real one does.
	realMemoryOption = "real-memory"
	// cgroupLimitsOption gives NVML the call that limits a cgroup's memory.
	cgroupLimitsOption = "cgroup-limits"
	// strictMemoryOption makes work touch memory when it runs, poisons fresh memory, and makes copies take time.
	strictMemoryOption = "strict-memory"
)

// optionFlags mirrors enum option of sim/state.h.
type optionFlags uint64

const (
	realMemory optionFlags = 1 << iota
	cgroupLimits
	strictMemory
)

// options are the choices of a spec that are kept in the state.
type options struct {
	flags optionFlags
	// memoryBytes is each GPU's usable memory, or zero for its model's.
	memoryBytes  uint64
	contextBytes uint64
	// linkRate is in bytes a second, or zero if host copies take no time.
	linkRate uint64
}

// pcieRate is about what PCIe 5.0 x16 carries each way, in bytes a second.
const pcieRate = 50_000_000_000

// The memory that a context takes by default, and on an H200.
const contextBytes, realContextBytes = 400 << 20, 518 << 20

// cutOption takes an option out of a spec, and reports whether it was there.
func cutOption(spec, name string) (string, bool) {
	items := strings.Split(spec, ",")
	rest := slices.DeleteFunc(slices.Clone(items), func(item string) bool {
		return strings.EqualFold(strings.TrimSpace(item), name)
	})
	return strings.Join(rest, ","), len(rest) < len(items)
}

// cutSizes takes the options such as memory=1GiB out of a spec.
func (o *options) cutSizes(spec string) (string, error) {
	sizes := map[string]*uint64{"memory": &o.memoryBytes, "context": &o.contextBytes, "link": &o.linkRate}
	var rest []string
	for item := range strings.SplitSeq(spec, ",") {
		name, value, hasValue := strings.Cut(item, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		size, known := sizes[name]
		switch {
		case !known && !hasValue:
			rest = append(rest, item)
			continue
		case !known:
			return "", fmt.Errorf("unknown simulator option %q; those with a value are memory, context and link", item)
		case strings.TrimSpace(value) == "":
			return "", fmt.Errorf("the simulator's option %s needs a size, as in %[1]s=1GiB", name)
		case *size != 0:
			return "", fmt.Errorf("the simulator's option %s is given twice", name)
		}
		var err error
		*size, err = bytesize.Parse(value)
		if err != nil {
			return "", fmt.Errorf("the simulator's option %s: %w", name, err)
		}
	}
	return strings.Join(rest, ","), nil
}

// cutOptions takes the options that are kept in the state out of a spec, and fills in their defaults.
func cutOptions(spec string) (rest string, chosen options, err error) {
	for name, flag := range map[string]optionFlags{
		realMemoryOption: realMemory, cgroupLimitsOption: cgroupLimits, strictMemoryOption: strictMemory,
	} {
		var found bool
		spec, found = cutOption(spec, name)
		if found {
			chosen.flags |= flag
		}
	}
	spec, err = chosen.cutSizes(spec)
	if err != nil {
		return "", options{}, err
	}
	if chosen.flags&realMemory != 0 {
		chosen.contextBytes = cmp.Or(chosen.contextBytes, realContextBytes)
	}
	chosen.contextBytes = cmp.Or(chosen.contextBytes, contextBytes)
	if chosen.flags&strictMemory != 0 {
		chosen.linkRate = cmp.Or(chosen.linkRate, pcieRate)
	}
	return spec, chosen, chosen.check()
}

func (o *options) check() error {
	switch {
	case o.memoryBytes%(1<<20) != 0:
		return fmt.Errorf("the simulator's option memory must be a whole number of MiB, not %d bytes", o.memoryBytes)
	case o.memoryBytes != 0 && o.memoryBytes < o.contextBytes:
		return fmt.Errorf("a context of %s does not fit a simulated GPU of %s; raise memory, or add context=16MiB",
			bytesize.Format(o.contextBytes), bytesize.Format(o.memoryBytes))
	}
	return nil
}

func (r Root) setOptions(chosen options) error {
	return r.withState(func(s *state, _ *os.File) error {
		s.Options, s.ContextBytes, s.LinkRate = chosen.flags, chosen.contextBytes, chosen.linkRate
		return nil
	})
}
