package planner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/internal/sizing"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// ErrNoDevice means that no node has a device that a block allows. Such a node may still join.
var ErrNoDevice = errors.New("no node that is eligible for the job has such a device")

// IsShare reports whether a device block's name is for prorata's devices, which a sharing rule may
// have given any name.
func IsShare(snapshot *cluster.Snapshot, name string) bool {
	want := groupID(name)
	return want.Type == "share" || want.Type == swapType || isAmong(want, snapshot.Shares)
}

// isAmong reports whether a block's name is for one of some resources.
func isAmong(want cluster.GroupID, kinds []cluster.GroupID) bool {
	return slices.ContainsFunc(kinds, func(kind cluster.GroupID) bool {
		return kind.Type == want.Type && kind.Vendor == cmp.Or(want.Vendor, kind.Vendor)
	})
}

// IsAccelerator reports whether a device block's name is for shares, or matches a GPU or an NPU of any plugin.
func IsAccelerator(snapshot *cluster.Snapshot, name string) bool {
	matches := blockTest(jobspec.Block{Name: name})
	return IsShare(snapshot, name) || slices.ContainsFunc(snapshot.Sites, func(site *cluster.Site) bool {
		return slices.ContainsFunc(site.Groups, func(group *cluster.Group) bool {
			_, fraction := group.Worth()
			return fraction > 0 && matches(group)
		})
	})
}

// HasDevice reports whether any node has a device, of any plugin, that a block's name matches.
func HasDevice(snapshot *cluster.Snapshot, name string) bool {
	return matchesAny(snapshot, jobspec.Block{Name: name})
}

// Resources returns the names of the guaranteed shares on the nodes that an ask allows. A task gets swappable ones only
// if it names them.
func Resources(snapshot *cluster.Snapshot, ask jobspec.Ask) []string {
	m, ids := newMatcher(ask), map[string]bool{}
	for _, site := range snapshot.Sites {
		for _, group := range site.Groups {
			if group.Shared() && !group.Swappable && !ids[group.Resource()] && m.allows(site.Node) {
				ids[group.Resource()] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(ids))
}

// Sizing is the count and the constraints to write into a device block.
type Sizing struct {
	Count int
	// Constraints restrict the block to the devices on which the count is right.
	Constraints []*nomad.Constraint
}

// gpuClass is all the devices of one model and share layout, with the count that a block needs on them.
type gpuClass struct {
	cluster.Card
	count int
	// slots is how many such blocks fit on them now, and total is how many fit when they are idle.
	slots, total int
}

// Size returns the count for a device block: one that the device grants, and that gives the size if there is one. A
// block has one count for all devices, so on a mixed fleet this chooses the class of device that has the most room.
func Size(snapshot *cluster.Snapshot, ask jobspec.Ask, block jobspec.Block, size jobspec.Size) (Sizing, error) {
	m, blockTests := newMatcher(ask), blockTest(block)
	var classes []*gpuClass
	for _, site := range snapshot.Sites {
		if !m.allows(site.Node) {
			continue
		}
		for g, group := range site.Groups {
			if !group.Shared() || !blockTests(group) {
				continue
			}
			index := slices.IndexFunc(classes, func(k *gpuClass) bool { return k.Card == group.Card })
			if index < 0 {
				index = len(classes)
				classes = append(classes, &gpuClass{Card: group.Card, count: countFor(group.Card, block.Count, size)})
			}
			// A size must fit one device, but a plain count of guaranteed shares may span the devices of a pool.
			maySpan := size == jobspec.Size{} && !group.Swappable
			if k := classes[index]; k.count > 0 && (k.count <= k.MaxShares() || maySpan) {
				k.total += group.Shares * group.Cards / k.count
				if site.Open {
					k.slots += max(site.Free.Instances[g], 0) / k.count
				}
			}
		}
	}
	if len(classes) == 0 {
		return Sizing{Count: block.Count}, ErrNoDevice
	}
	best := slices.MaxFunc(classes, func(a, b *gpuClass) int {
		// Prefer a class that grants the count unchanged to one that would round it up.
		exact := func(k *gpuClass) int {
			if k.total > 0 && k.count == block.Count && size == (jobspec.Size{}) {
				return 1
			}
			return 0
		}
		return cmp.Or(cmp.Compare(exact(a), exact(b)), cmp.Compare(a.slots, b.slots), cmp.Compare(a.total, b.total))
	})
	if best.total == 0 {
		return Sizing{}, noFitError(classes, block, size)
	}
	if size == (jobspec.Size{}) && best.Swappable {
		return Sizing{block.Count, []*nomad.Constraint{regionConstraint(block.Count)}}, nil
	}
	roundsUp := func(k *gpuClass) bool { return k.count != block.Count && k.total > 0 }
	if size == (jobspec.Size{}) && !slices.ContainsFunc(classes, roundsUp) {
		return Sizing{Count: block.Count}, nil
	}
	return Sizing{best.count, best.constraints(size, classes)}, nil
}

// countFor returns the smallest count that a device grants for a request, or zero if there is none. A request has
// either a count or a size.
func countFor(gpu cluster.Card, count int, size jobspec.Size) int {
	offer := gpu.Offer()
	if size != (jobspec.Size{}) {
		fit, err := sizing.Size{MemoryBytes: size.MemoryBytes, TFLOPS: size.TFLOPS}.On(offer)
		if err != nil {
			return 0
		}
		count = max(count, fit.Shares)
	}
	if offer.Slicing == nil {
		return count
	}
	for _, granted := range offer.Sizes() {
		if granted.Shares >= count {
			return granted.Shares
		}
	}
	return ceilDiv(count, gpu.Shares) * gpu.Shares // whole devices of a pool
}

func attributeConstraint(attribute, operator string, value ...any) *nomad.Constraint {
	return nomad.NewConstraint(nomadkeys.Target(attribute), operator, fmt.Sprint(value...))
}

// exactList matches an attribute that lists numbers. Nomad would parse a list of one as a number if "=" were used.
func exactList(attribute, list string) *nomad.Constraint {
	return attributeConstraint(attribute, nomad.ConstraintRegex, "^", regexp.QuoteMeta(list), "$")
}

// constraints restrict a block to the devices on which this class's count is valid and gives the size. The fleet has
// all the classes that the block matches.
func (k *gpuClass) constraints(size jobspec.Size, fleet []*gpuClass) (all []*nomad.Constraint) {
	switch {
	case k.Counts == "":
		all = append(all, attributeConstraint(nomadkeys.ShareCounts, nomad.ConstraintAttributeIsNotSet))
	case k.count > k.Shares:
		all = append(all, attributeConstraint(nomadkeys.Shares, "=", k.Shares))
	case size.MemoryBytes > 0:
		all = append(all, exactList(nomadkeys.ShareCountsMemory, k.CountsMiB))
		fallthrough
	default:
		listed := fmt.Sprintf("(^|,)%d(,|$)", k.count)
		all = append(all, attributeConstraint(nomadkeys.ShareCounts, nomad.ConstraintRegex, listed))
	}
	if size.MemoryBytes > 0 && k.Counts == "" {
		// Other models will do too, as long as the count does not give far more than was asked for.
		mebibytes := int((size.MemoryBytes + 1<<20 - 1) >> 20)
		all = append(all,
			attributeConstraint(nomadkeys.ShareMemory, ">=", ceilDiv(mebibytes, k.count), " MiB"),
			attributeConstraint(nomadkeys.ShareMemory, "<=", 2*k.ShareMiB, " MiB"))
	}
	if size.TFLOPS > 0 {
		all = append(all, k.computeConstraints(fleet)...)
	}
	if k.Swappable {
		all = append(all, k.swapConstraints(size)...)
	}
	return all
}

// computeConstraints restrict a block to the devices on which the count has at least this class's TFLOPS.
func (k *gpuClass) computeConstraints(fleet []*gpuClass) []*nomad.Constraint {
	total := k.Offer().TotalShares()
	all := []*nomad.Constraint{attributeConstraint(nomadkeys.TFLOPS, ">=", fmt.Sprintf("%.1f", floorTenth(k.TFLOPS)))}
	if !slices.ContainsFunc(fleet, func(other *gpuClass) bool { return other.TotalShares == 0 }) {
		all = append(all, attributeConstraint(nomadkeys.TotalShares, "<=", total))
		if k.Counts != "" {
			all = append(all, exactList(nomadkeys.ShareCountsCompute, k.CountsCompute))
		}
		return all
	}

	// Some nodes run a plugin without those attributes, and would fail a bound on them. They do pass "!=", so the
	// devices that are known to fall short are excluded one by one.
	all = append(all, attributeConstraint(nomadkeys.Shares, "<=", total))
	exclude := func(attribute string, value any) {
		constraint := attributeConstraint(attribute, "!=", value)
		if !slices.ContainsFunc(all, func(other *nomad.Constraint) bool { return *other == *constraint }) {
			all = append(all, constraint)
		}
	}
	for _, other := range fleet {
		if other.TotalShares > total && other.Shares <= total {
			exclude(nomadkeys.TotalShares, other.TotalShares)
		}
		// A list of one is a device that is granted only whole, which the bound on TFLOPS covers.
		otherTemplates := strings.Contains(other.CountsCompute, ",") && other.CountsCompute != k.CountsCompute
		if k.Counts != "" && otherTemplates && other.count > k.count {
			exclude(nomadkeys.ShareCountsCompute, other.CountsCompute)
		}
	}
	return all
}

func floorTenth(x float64) float64 { return math.Floor(x*10) / 10 }

func noFitError(classes []*gpuClass, block jobspec.Block, size jobspec.Size) error {
	var shares int
	var largest jobspec.Size
	for _, k := range classes {
		offered := k.Offer().Amount(k.MaxShares())
		shares = max(shares, k.MaxShares())
		largest.MemoryBytes = max(largest.MemoryBytes, offered.MemoryBytes)
		largest.TFLOPS = max(largest.TFLOPS, floorTenth(k.TFLOPS*(offered.ComputePercent()/100)))
	}
	switch {
	case size.TFLOPS > 0 && largest.TFLOPS == 0:
		return errors.New("the TFLOPS of these GPUs are unknown; " +
			"add their model to the GPU catalog (gpuInfoConfig) on the hosts, or request memory instead")
	case classes[0].Swappable:
		return noRegionError(block, size, shares, largest)
	case size == jobspec.Size{}:
		return fmt.Errorf("no device has %d shares; the largest has %d, so use one device block per GPU",
			block.Count, shares)
	}
	return fmt.Errorf("no GPU has %s; the largest offers %s", size, largest)
}
