package driver

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"pgregory.net/rapid"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// asNomadNode converts a fingerprint as Nomad does, and leaves out some attributes.
func asNomadNode(name string, offer device.Offer, omit ...string) *cluster.Site {
	resources := &nomad.NodeResources{}
	for _, group := range inventory([]api.Device{{Offer: offer, FreeShares: offer.Shares}}, nil).Groups {
		converted := &nomad.NodeDeviceResource{Vendor: group.Vendor, Type: group.Type, Name: group.Name}
		converted.Attributes = map[string]*nomad.Attribute{}
		for key, attribute := range group.Attributes {
			if !slices.Contains(omit, key) {
				converted.Attributes[key] = asNomadAttribute(attribute)
			}
		}
		for _, instance := range group.Instances {
			converted.Instances = append(converted.Instances, &nomad.NodeDevice{ID: instance.Id, Healthy: true})
		}
		resources.Devices = append(resources.Devices, converted)
	}
	return cluster.NewSite(cluster.NewNode(&nomad.Node{
		ID: name, Name: name, NodePool: "default", NodeResources: resources,
		Status: nomad.NodeStatusReady, SchedulingEligibility: nomad.NodeSchedulingEligible,
	}), nil)
}

func asNomadAttribute(attribute *wire.GroupAttribute) *nomad.Attribute {
	converted := &nomad.Attribute{Unit: attribute.Unit}
	switch value := attribute.Value.(type) {
	case *wire.GroupAttribute_Integer:
		converted.IntVal = &value.Integer
	case *wire.GroupAttribute_Real:
		converted.FloatVal = &value.Real
	case *wire.GroupAttribute_Flag:
		converted.BoolVal = &value.Flag
	case *wire.GroupAttribute_Text:
		converted.StringVal = &value.Text
	}
	return converted
}

// newerAttributes are those that the first release of the plugin does not publish.
var newerAttributes = []string{nomadkeys.TotalShares, nomadkeys.ShareCountsCompute}

func h100(total, reserved int) device.Offer {
	const memory = 80 << 30
	return device.Offer{
		Device: device.Device{UUID: "GPU-a", Model: "H100", MemoryBytes: memory},
		Sharing: device.Sharing{
			Resource: "nvidia/share", Shares: total - reserved, ReservedShares: reserved,
			ShareBytes: memory / uint64(total),
		},
		TFLOPS: 989, Healthy: true,
	}
}

// ascend310P has templates with less compute than their shares suggest: one share of seven gets an eighth.
func ascend310P() device.Offer {
	template := func(shares int) device.Template {
		amount := device.Amount{MemoryBytes: uint64(shares) * 2690 << 20, Compute: uint64(shares) * 125_000}
		return device.Template{Name: fmt.Sprint("vir0", shares), Shares: shares, Amount: amount}
	}
	slicing := &device.Slicing{
		Shares: 7, NominalBytes: 24 << 30, Templates: []device.Template{template(1), template(2), template(4)},
	}
	return device.Offer{
		Device:  device.Device{UUID: "NPU-a", Model: "310P3", MemoryBytes: 21527 << 20, Slicing: slicing},
		Sharing: device.Sharing{Resource: "huawei/share", Shares: 7, ShareBytes: 3075 << 20},
		TFLOPS:  70, Healthy: true,
	}
}

// sizeOn returns the count that the operator writes for a size, and the nodes that its constraints then allow.
func sizeOn(size jobspec.Size, sites ...*cluster.Site) (count int, nodes []string, err error) {
	snapshot := cluster.NewSnapshot(sites, nil)
	block := jobspec.Block{Name: "share", Count: 1}
	ask := jobspec.Ask{Pool: "default", DistinctHosts: true}
	sized, err := planner.Size(snapshot, ask, block, size)
	if err != nil {
		return 0, nil, err
	}
	block.Count = sized.Count
	for _, constraint := range sized.Constraints {
		block.Constraints = append(block.Constraints, *constraint)
	}
	ask.Blocks = []jobspec.Block{block}
	steering := planner.New(nil).Steer(planner.Situation{Snapshot: snapshot}, ask, len(sites), nil, nil)
	return sized.Count, planner.Nodes(steering.Seats), nil
}

// holds reports whether the hypervisor's grant for a count has at least a size.
func holds(offer device.Offer, count int, size jobspec.Size) bool {
	granted := offer.Amount(count)
	if offer.Slicing != nil {
		template, _ := offer.SizeOf(count)
		granted = template.Amount
	}
	granted.Compute++ // an amount is rounded down to a millionth
	compute := device.ComputeOf(100 * size.TFLOPS / offer.TFLOPS)
	return granted.Holds(device.Amount{MemoryBytes: size.MemoryBytes, Compute: compute})
}

func TestTheOperatorsCountHoldsTheSizeOnEveryNodeThatItAllows(t *testing.T) {
	offers := []device.Offer{h100(100, 0), h100(100, 2), h100(100, 50), h100(150, 60), h100(7, 1), ascend310P()}
	rapid.Check(t, func(t *rapid.T) {
		fleet := rapid.SliceOfN(rapid.SampledFrom(offers), 1, 4).Draw(t, "fleet")
		size := jobspec.Size{
			MemoryBytes: rapid.Uint64Range(0, 30<<30).Draw(t, "memory"),
			TFLOPS:      float64(rapid.IntRange(1, 500).Draw(t, "tflops")),
		}
		var sites []*cluster.Site
		for i, offer := range fleet {
			sites = append(sites, asNomadNode(strconv.Itoa(i), offer))
		}
		count, nodes, err := sizeOn(size, sites...)
		if err == nil && len(nodes) == 0 {
			t.Fatalf("the constraints for %d shares allow no node", count)
		}
		for i, offer := range fleet {
			if slices.Contains(nodes, strconv.Itoa(i)) && !holds(offer, count, size) {
				t.Fatalf("%d shares of node %d are less than %s", count, i, size)
			}
			if err != nil && holds(offer, offer.Shares, size) {
				t.Fatalf("node %d has %s, but sizing failed: %v", i, size, err)
			}
		}
	})
}

func TestSizingInTFLOPS(t *testing.T) {
	current := func(offer device.Offer) *cluster.Site { return asNomadNode("new", offer) }
	released := func(offer device.Offer) *cluster.Site { return asNomadNode("old", offer, newerAttributes...) }
	fleet := func(sites ...*cluster.Site) []*cluster.Site { return sites }
	for _, test := range []struct {
		name   string
		tflops float64
		sites  []*cluster.Site
		want   string
	}{
		{"reserved shares count", 400, fleet(current(h100(100, 50))), "41 [new]"},
		{"a template's real compute counts", 10, fleet(current(ascend310P())), "2 [new]"},
		{"an older plugin", 400, fleet(released(h100(100, 0))), "41 [old]"},
		{"an older plugin's NPU", 10, fleet(released(ascend310P())), "1 [old]"},
		{"both plugins", 400, fleet(current(h100(100, 2)), released(h100(100, 0))), "41 [new old]"},
		{"smaller shares are excluded", 400, fleet(current(h100(150, 60)), released(h100(100, 0))), "41 [old]"},
		{"a weaker template is excluded", 10, fleet(current(ascend310P()), released(ascend310P())), "1 [old]"},
		{"more than is on offer", 600, fleet(current(h100(100, 50))), "and 494.5 TFLOPS"},
	} {
		count, nodes, err := sizeOn(jobspec.Size{TFLOPS: test.tflops}, test.sites...)
		got := fmt.Sprint(count, nodes)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, test.want) {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
