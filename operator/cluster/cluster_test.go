package cluster

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

func TestFreeCapacityCountsAnUnhealthyShareOnce(t *testing.T) {
	gpu := &nomad.NodeDeviceResource{
		Vendor: "nvidia", Type: "share", Name: "GPU-a",
		Attributes: map[string]*nomad.Attribute{
			nomadkeys.Shares:      {IntVal: new(int64(4))},
			nomadkeys.ShareMemory: {IntVal: new(int64(100))},
		},
		Instances: []*nomad.NodeDevice{{ID: "0"}, {ID: "1", Healthy: true}, {ID: "2", Healthy: true}, nil, {ID: "3"}},
	}
	node := NewNode(&nomad.Node{
		ID: "a",
		NodeResources: &nomad.NodeResources{
			Cpu:     nomad.NodeCpuResources{CpuShares: 1000},
			Devices: []*nomad.NodeDeviceResource{gpu},
		},
		ReservedResources: &nomad.NodeReservedResources{Cpu: nomad.NodeReservedCpuResources{CpuShares: 100}},
	})
	allocation := &Allocation{CPU: 200, Instances: map[GroupID][]string{node.Groups[0].GroupID: {"0", "1"}}}
	snapshot := NewSnapshot([]*Site{NewSite(node, []*Allocation{allocation})}, nil)
	if free := snapshot.Site("a").Free; free.CPU != 700 || free.Instances[0] != 1 || node.Capacity.Instances[0] != 2 {
		t.Errorf("%+v is free of %+v", free, node.Capacity)
	}
	if len(snapshot.Shares) != 1 || snapshot.Shares[0].Resource() != "nvidia/share" {
		t.Errorf("the share resources are %v", snapshot.Shares)
	}
}

func TestAnAddressThatATemplateWouldEvaluateIsSkipped(t *testing.T) {
	for meta, want := range map[string]string{"fast.example": "fast.example", "{{ env }}": "192.0.2.1"} {
		node := NewNode(&nomad.Node{HTTPAddr: "192.0.2.1:4646", Meta: map[string]string{MetaAddress: meta}})
		if node.Address != want {
			t.Errorf("with the meta %q, the address is %q", meta, node.Address)
		}
	}
}

func TestAnOfferHasTheRealComputeOfACount(t *testing.T) {
	reserved := Card{Shares: 90, TotalShares: 100, ShareMiB: 10}.Offer()
	if got := reserved.Amount(10).ComputePercent(); got != 10 {
		t.Errorf("10 of 100 shares have %v%%", got)
	}
	for published, want := range map[string]float64{"200000,1000000": 20, "": 25} {
		offer := Card{Shares: 4, ShareMiB: 10, Counts: "1,4", CountsMiB: "8,40", CountsCompute: published}.Offer()
		if size, err := offer.SizeOf(1); err != nil || size.ComputePercent() != want || size.MemoryBytes != 8<<20 {
			t.Errorf("with %q, one share is %+v, %v", published, size, err)
		}
	}
}
