package planner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// ErrNoDevice means that no node has a device that a block allows. One may yet join.
var ErrNoDevice = errors.New("no node that the job allows has such a device")

// IsShare reports whether a device block's name is for prorata's devices, which a sharing rule may
// have given any name.
func IsShare(snapshot *cluster.Snapshot, name string) bool {
	want := groupID(name)
	return want.Type == "share" || slices.ContainsFunc(snapshot.Shares, func(kind cluster.GroupID) bool {
		return kind.Type == want.Type && kind.Vendor == cmp.Or(want.Vendor, kind.Vendor)
	})
}

// HasDevice reports whether any node has a device, of any plugin, that a block's name matches.
func HasDevice(snapshot *cluster.Snapshot, name string) bool {
	matches := blockTest(jobspec.Block{Name: name})
	return slices.ContainsFunc(snapshot.Sites, func(site *cluster.Site) bool {
		return slices.ContainsFunc(site.Groups, matches)
	})
}

// Resources returns the names of the shares on the nodes that an ask allows.
func Resources(snapshot *cluster.Snapshot, ask jobspec.Ask) []string {
	n, ids := newNeed(ask), map[string]bool{}
	for _, site := range snapshot.Sites {
		for _, group := range site.Groups {
			if group.Shared() && !ids[group.Resource()] && n.allows(site.Node) {
				ids[group.Resource()] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(ids))
}

// Sizing is the count that a block is to have.
type Sizing struct {
	Count int
	// Constraints keep the block to the cards on which the count is right.
	Constraints []*nomad.Constraint
}

// kind is the cards of one sort, as they answer one block.
type kind struct {
	cluster.Card
	count int
	// slots is how many such blocks they have room for now, and total when they are idle.
	slots, total int
}

// Size returns the count for a block: one that gives the size, if there is a size, and that the card
// grants. A block has one count for all cards, so on a mixed fleet this settles on the kind of card
// that has most room.
func Size(snapshot *cluster.Snapshot, ask jobspec.Ask, block jobspec.Block, size jobspec.Size) (Sizing, error) {
	n, serves := newNeed(ask), blockTest(block)
	var kinds []*kind
	for _, site := range snapshot.Sites {
		if !n.allows(site.Node) {
			continue
		}
		for g, group := range site.Groups {
			if !group.Shared() || !serves(group) {
				continue
			}
			at := slices.IndexFunc(kinds, func(k *kind) bool { return k.Card == group.Card })
			if at < 0 {
				at, kinds = len(kinds), append(kinds, &kind{Card: group.Card, count: countOn(group.Card, block.Count, size)})
			}
			// A size is for one card, and a count for as many as the group has.
			if k := kinds[at]; k.count > 0 && (k.count <= k.Shares || size == jobspec.Size{}) {
				if k.total += group.Shares * group.Cards / k.count; site.Open {
					k.slots += max(site.Free.Instances[g], 0) / k.count
				}
			}
		}
	}
	if len(kinds) == 0 {
		return Sizing{Count: block.Count}, ErrNoDevice
	}
	best := slices.MaxFunc(kinds, func(a, b *kind) int {
		// A count that some card grants as it stands is not rounded for another's sake.
		exact := func(k *kind) int {
			if k.total > 0 && k.count == block.Count && size == (jobspec.Size{}) {
				return 1
			}
			return 0
		}
		return cmp.Or(cmp.Compare(exact(a), exact(b)), cmp.Compare(a.slots, b.slots), cmp.Compare(a.total, b.total))
	})
	if best.total == 0 {
		return Sizing{}, tooLarge(kinds, block, size)
	}
	if size == (jobspec.Size{}) && !slices.ContainsFunc(kinds, func(k *kind) bool { return k.count != block.Count && k.total > 0 }) {
		return Sizing{Count: block.Count}, nil
	}
	return Sizing{best.count, best.constraints(size)}, nil
}

// countOn returns the least count that a card grants and that is enough, or zero.
func countOn(card cluster.Card, count int, size jobspec.Size) int {
	mebibytes := int((size.MemoryBytes + 1<<20 - 1) >> 20)
	if size.TFLOPS > 0 {
		if card.TFLOPS == 0 {
			return 0
		}
		// The allowance keeps an exact part of a card from being rounded up for a float's last digit.
		count = max(count, int(math.Ceil(size.TFLOPS*float64(card.Shares)/card.TFLOPS-1e-9)))
	}
	if card.Counts == "" {
		return max(count, ceil(mebibytes, card.ShareMiB))
	}
	if count > card.Shares && size == (jobspec.Size{}) {
		return ceil(count, card.Shares) * card.Shares // whole cards of a pool
	}
	memories := cluster.Numbers(card.CountsMiB)
	for i, granted := range cluster.Numbers(card.Counts) {
		if granted >= count && i < len(memories) && memories[i] >= mebibytes {
			return granted
		}
	}
	return 0
}

func (k *kind) constraints(size jobspec.Size) (all []*nomad.Constraint) {
	add := func(attribute, operator string, value ...any) {
		all = append(all, nomad.NewConstraint(nomadkeys.Target(attribute), operator, fmt.Sprint(value...)))
	}
	switch {
	case k.Counts == "":
		add(nomadkeys.ShareCounts, nomad.ConstraintAttributeIsNotSet)
	case k.count > k.Shares:
		add(nomadkeys.Shares, "=", k.Shares)
	case size.MemoryBytes > 0:
		add(nomadkeys.ShareCountsMemory, nomad.ConstraintRegex, "^", regexp.QuoteMeta(k.CountsMiB), "$")
		fallthrough
	default:
		add(nomadkeys.ShareCounts, nomad.ConstraintRegex, fmt.Sprintf("(^|,)%d(,|$)", k.count))
	}
	if size.MemoryBytes > 0 && k.Counts == "" {
		// Other cards will do too, as long as the count does not waste most of one.
		add(nomadkeys.ShareMemory, ">=", ceil(int((size.MemoryBytes+1<<20-1)>>20), k.count), " MiB")
		add(nomadkeys.ShareMemory, "<=", 2*k.ShareMiB, " MiB")
	}
	if size.TFLOPS > 0 {
		add(nomadkeys.TFLOPS, ">=", fmt.Sprintf("%.1f", math.Floor(k.TFLOPS*10)/10))
		add(nomadkeys.Shares, "<=", k.Shares)
	}
	return all
}

func tooLarge(kinds []*kind, block jobspec.Block, size jobspec.Size) error {
	var shares, mebibytes int
	var tflops float64
	for _, k := range kinds {
		shares, mebibytes, tflops = max(shares, k.Shares), max(mebibytes, k.Shares*k.ShareMiB), max(tflops, k.TFLOPS)
	}
	if size == (jobspec.Size{}) {
		return fmt.Errorf("no device has %d shares; a card has at most %d, so use a block for each card", block.Count, shares)
	}
	if size.TFLOPS > 0 && tflops == 0 {
		return errors.New("the TFLOPS of these cards are not known; add their model to the hosts' catalogue, or ask by memory")
	}
	return fmt.Errorf("no card has %s; the most is %s", size, jobspec.Size{MemoryBytes: uint64(mebibytes) << 20, TFLOPS: tflops})
}
