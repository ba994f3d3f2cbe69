package sizing

import (
	"testing"

	"github.com/prorata-gpu/prorata/device"
)

func h100(total, reserved int) device.Offer {
	return device.Offer{
		Device: device.Device{Model: "H100", MemoryBytes: 80 << 30},
		Sharing: device.Sharing{
			Shares:         total - reserved,
			ReservedShares: reserved,
			ShareBytes:     80 << 30 / uint64(total),
		},
		TFLOPS: 989,
	}
}

func TestSharesAreTheFewestThatHoldTheSize(t *testing.T) {
	for _, test := range []struct {
		name  string
		offer device.Offer
		size  Size
		want  int
	}{
		{"TFLOPS", h100(100, 0), Size{TFLOPS: 400}, 41},
		{"reserved shares make no share larger", h100(100, 50), Size{TFLOPS: 400}, 41},
		{"an exact part is not rounded up", h100(3, 0), Size{TFLOPS: 989.0 * 2 / 3}, 2},
		{"an exact amount of memory", h100(80, 0), Size{MemoryBytes: 8 << 30}, 8},
		{"one byte more", h100(80, 0), Size{MemoryBytes: 8<<30 + 1}, 9},
		{"the larger of the two decides", h100(80, 0), Size{MemoryBytes: 8 << 30, ComputePercent: 50}, 40},
		{"more than the device has", h100(80, 0), Size{MemoryBytes: 100 << 30}, 100},
	} {
		if fit, err := test.size.On(test.offer); err != nil || fit.Shares != test.want {
			t.Errorf("%s: got %d shares, %v; want %d", test.name, fit.Shares, err, test.want)
		}
	}
}

func TestComputeDefaultsToThePartOfTheMemory(t *testing.T) {
	fit, err := Size{MemoryBytes: 20 << 30}.On(h100(80, 0))
	want := (device.Amount{MemoryBytes: 20 << 30, Compute: device.WholeCompute / 4})
	if err != nil || fit.Amount != want {
		t.Errorf("got %+v, %v; want %+v", fit.Amount, err, want)
	}
}

func TestAPartitionedDeviceRoundsUpToATemplate(t *testing.T) {
	offer := h100(4, 0)
	offer.Slicing = &device.Slicing{Shares: 4, NominalBytes: 80 << 30, Templates: []device.Template{
		{Name: "small", Shares: 1, Amount: device.Amount{MemoryBytes: 16 << 30, Compute: 200_000}},
		{Name: "large", Shares: 2, Amount: device.Amount{MemoryBytes: 32 << 30, Compute: 500_000}},
	}}
	fit, err := Size{MemoryBytes: 1 << 30, ComputePercent: 25}.On(offer)
	if err != nil || fit.Shares != 2 || fit.Template.Name != "large" {
		t.Errorf("got %+v, %v", fit, err)
	}
	if _, err := (Size{MemoryBytes: 81 << 30}).On(offer); err == nil {
		t.Error("more than the device has was accepted")
	}
}

func TestTFLOPSNeedTheCatalogue(t *testing.T) {
	offer := h100(100, 0)
	offer.TFLOPS = 0
	if _, err := (Size{TFLOPS: 1}).On(offer); err == nil {
		t.Error("an unknown model was sized in TFLOPS")
	}
}
