package device

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

const (
	// DefaultShares is how many shares a device has on a host with no rules.
	DefaultShares = 100
	// MaxShares is the most shares that a device may have. Nomad keeps a record of each.
	MaxShares = 10_000
	// NotMIG stands for a whole GPU in [Rule.MIGIDs].
	NotMIG = -1
)

// Rule says which devices to share, and how to divide them. It is an entry of the config file's deviceSharing list,
// which also accepts MortalGPU's spellings of the keys.
type Rule struct {
	// UUIDs selects devices by their own UUID or their GPU's; "*" selects all. If it is set,
	// Models is ignored.
	UUIDs []string `yaml:"uuid" file:"blank"`
	// Models selects devices by the name that the driver gives their GPU.
	Models []string `yaml:"modelName" file:"blank"`
	// MIGIDs narrows the selection to these GPU instance ids.
	MIGIDs []int `yaml:"migid" file:"blank"`
	// Resource is the "vendor/type" that jobs ask for. The default is the device's vendor and "share".
	Resource string `yaml:"resourceName"`
	// Shares divides a device into this many shares. If it is set, ChunkMiB is ignored.
	Shares uint64 `yaml:"metagpusPerGpu" file:"key=sharesPerGpu;excludes=metagpusPerGpuMemoryChunkMB"`
	// ShareSize divides a device into as many shares of this size as fit. It has a unit, as in "1GiB".
	ShareSize string `yaml:"shareSize,omitempty"`
	// ChunkMiB is ShareSize in MiB, as MortalGPU spells it.
	ChunkMiB uint64 `yaml:"metagpusPerGpuMemoryChunkMB" file:"unlisted"`
	// Reserved is the number of shares that are never granted.
	Reserved uint64 `yaml:"reservedChunks" file:"key=reservedShares"`
	// Layout is [LayoutDevice], the default, [LayoutPooled] or [LayoutWhole].
	Layout string `yaml:"layout"`
	// Swap, if set, makes some of the shares a swap region.
	Swap *SwapRule `yaml:"swap,omitempty" file:"notblank"`
	// Source is where the rule was written, for messages.
	Source string `yaml:"-" file:"position"`
}

// resourcePattern is compiled on first use, because the wrapper and the hook import this package, and their start-up
// time delays every container.
var resourcePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,62}/[A-Za-z0-9][\w.-]{0,62}$`)
})

// Validate reports the errors in a rule that do not depend on the device.
func (r Rule) Validate() error {
	hasSize := r.ShareSize != "" || r.ChunkMiB > 0
	switch {
	case r.Resource != "" && !resourcePattern().MatchString(r.Resource):
		return fmt.Errorf("invalid resourceName %.130q; use VENDOR/TYPE, such as nvidia/share", r.Resource)
	case !slices.Contains([]string{"", LayoutDevice, LayoutPooled, LayoutWhole}, strings.ToLower(r.Layout)):
		return fmt.Errorf("invalid layout %.40q; use %s, %s or %s", r.Layout, LayoutDevice, LayoutPooled, LayoutWhole)
	case r.isWhole() && (r.Shares > 1 || hasSize || r.Reserved > 0):
		return errors.New("layout \"whole\" does not divide a GPU; remove sharesPerGpu, shareSize and reservedShares")
	case r.Shares == 0 && !hasSize && !r.isWhole():
		return errors.New("the rule defines no shares; set sharesPerGpu above 0, or a shareSize such as 1GiB")
	case r.ShareSize != "" && r.ChunkMiB > 0:
		return errors.New("shareSize and metagpusPerGpuMemoryChunkMB are two spellings of the same key; keep one")
	case r.ShareSize != "" && r.Shares > 0:
		return errors.New("sharesPerGpu and shareSize are both set; keep one")
	case r.Shares > MaxShares:
		return fmt.Errorf("sharesPerGpu is %d, but the maximum is %d", r.Shares, MaxShares)
	case r.Shares > 0 && r.Reserved > r.Shares:
		return fmt.Errorf("reservedShares is %d, but sharesPerGpu is only %d", r.Reserved, r.Shares)
	case slices.ContainsFunc(r.MIGIDs, func(id int) bool { return id < NotMIG }):
		return errors.New("migid must be a GPU instance ID, or -1 for a GPU without MIG")
	}
	_, err := r.shareMiB()
	return cmp.Or(err, r.validateSwap())
}

// shareMiB returns the size that the rule gives a share, or zero if it gives none.
func (r Rule) shareMiB() (uint64, error) {
	if r.ShareSize == "" {
		return r.ChunkMiB, nil
	}
	size, err := bytesize.Parse(r.ShareSize)
	if err != nil {
		return 0, fmt.Errorf("shareSize: %w", err)
	}
	if size%(1<<20) != 0 { // Nomad is told the size in MiB
		return 0, fmt.Errorf("shareSize is %q, but must be a whole number of MiB, such as %dMiB",
			r.ShareSize, size>>20+1)
	}
	return size >> 20, nil
}

func (r Rule) isWhole() bool { return strings.EqualFold(r.Layout, LayoutWhole) }

// Matches reports whether the rule selects a device.
func (r Rule) Matches(d Device) bool {
	migID := NotMIG
	if d.MIG != nil {
		migID = d.MIG.InstanceID
	}
	if len(r.MIGIDs) > 0 && !slices.Contains(r.MIGIDs, migID) {
		return false
	}
	if len(r.UUIDs) > 0 {
		return slices.Contains(r.UUIDs, "*") || UUIDs(r.UUIDs).Cover(d)
	}
	return len(r.Models) == 0 || slices.Contains(r.Models, d.Model)
}

// Cut divides a device into shares by the rule.
func (r Rule) Cut(d Device) (Sharing, error) {
	if r.isWhole() && d.Slicing != nil {
		return Sharing{}, fmt.Errorf(
			"layout \"whole\" applies only to GPUs; a job gets all of %s by requesting all its shares", d)
	}
	if err := r.Validate(); err != nil {
		return Sharing{}, err
	}
	if r.isWhole() {
		return Sharing{
			Resource:   cmp.Or(r.Resource, d.Vendor+"/gpu"),
			Shares:     1,
			ShareBytes: d.MemoryBytes,
			Whole:      true,
		}, nil
	}
	shareMiB, err := r.shareMiB()
	if err != nil {
		return Sharing{}, err
	}
	var total, size uint64
	if memoryMiB := d.MemoryBytes >> 20; r.Shares > 0 {
		total = r.Shares
		size = d.MemoryBytes / r.Shares
	} else if shareMiB <= memoryMiB {
		total = memoryMiB / shareMiB
		size = shareMiB << 20
	}
	switch {
	case size == 0:
		return Sharing{}, fmt.Errorf("%s has %d MiB, which is less than one share; use a smaller shareSize",
			d, d.MemoryBytes>>20)
	case total > MaxShares:
		return Sharing{}, fmt.Errorf(
			"a share size of %d MiB gives %d shares on %s, but the maximum is %d; use a larger shareSize",
			shareMiB, total, d, MaxShares)
	case r.Reserved > total:
		return Sharing{}, fmt.Errorf("reservedShares is %d, but %s has only %d shares", r.Reserved, d, total)
	}
	sharing := Sharing{
		Resource:       r.Resource,
		Shares:         int(total - r.Reserved),
		ReservedShares: int(r.Reserved),
		ShareBytes:     size,
	}
	if sharing.Resource == "" {
		sharing.Resource = d.Vendor + "/share"
	}
	if r.Swap != nil {
		sharing, err = r.Swap.carve(d, sharing)
		if err != nil {
			return Sharing{}, err
		}
	}
	if strings.EqualFold(r.Layout, LayoutPooled) {
		sharing.Pool = poolName(d, sharing)
	}
	return sharing, nil
}

// Policy is an administrator's settings for a host's devices. The zero value divides every device into [DefaultShares].
type Policy struct {
	// Rules are tried in order. If there are any, a device that matches none is left alone.
	Rules []Rule
	// Catalog adds to the built-in table of models. Each value that is not zero overrides the built-in one.
	Catalog Catalog
	// Ignored devices are left alone, whatever the rules say.
	Ignored UUIDs
	// SwapMemoryBytes, if set, bounds the memory of the swappable shares that all devices together offer.
	SwapMemoryBytes uint64
	// Notices are passed on by [Policy.Warnings].
	Notices []Notice
}

// Offer applies the policy to a device. On an error the offer has no shares.
func (p Policy) Offer(d Device) (Offer, error) {
	offer := Offer{Device: d}
	listed, _ := p.Catalog.Find(d.Model)
	known, _ := builtIn().Find(d.Model)
	offer.TFLOPS = cmp.Or(listed.FP16TFLOPS, known.FP16TFLOPS)
	offer.CostPerHour = listed.CostPerHour
	if d.MIG != nil {
		offer.TFLOPS *= d.MIG.Fraction
		offer.CostPerHour *= d.MIG.Fraction
	}

	rules := p.Rules
	if p.Ignored.Cover(d) {
		rules = nil
	} else if d.Slicing != nil {
		rules = []Rule{p.partitionRule(d)}
	} else if len(rules) == 0 {
		rules = []Rule{{Shares: DefaultShares, Source: "the default rule"}}
	}
	for _, rule := range rules {
		if !rule.Matches(d) {
			continue
		}
		if d.UnifiedMemory && rule.Swap != nil {
			return offer, fmt.Errorf("%s: %s uses the host's memory (unified memory), so there is nowhere to swap "+
				"it to; remove swap from its rule", rule.Source, d)
		}
		if d.UnifiedMemory && !rule.isWhole() {
			break // [Policy.Warnings] says why
		}
		var err error
		offer.Sharing, err = rule.Cut(d)
		if err != nil {
			return offer, fmt.Errorf("%s: %w", rule.Source, err)
		}
		break
	}
	return offer, nil
}
