package nvidia

import (
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
)

func completeDriver() nvml.Interface {
	return &mock.Interface{ExtensionsFunc: func() nvml.ExtendedInterface {
		return &mock.ExtendedInterface{LookupSymbolFunc: func(string) error { return nil }}
	}}
}

// The simulator has no ECC counters, and its decoder and BAR1 are always idle.
func TestEachDetailComesFromItsOwnQuery(t *testing.T) {
	counts := map[nvml.MemoryLocation]uint64{nvml.MEMORY_LOCATION_L2_CACHE: 2, nvml.MEMORY_LOCATION_DEVICE_MEMORY: 3}
	got := detailsOf(completeDriver(), &mock.Device{
		GetMemoryInfo_v2Func: func() (nvml.Memory_v2, nvml.Return) { return nvml.Memory_v2{Reserved: 4}, nvml.SUCCESS },
		GetBAR1MemoryInfoFunc: func() (nvml.BAR1Memory, nvml.Return) {
			return nvml.BAR1Memory{Bar1Total: 9, Bar1Used: 5}, nvml.SUCCESS
		},
		GetUtilizationRatesFunc: func() (nvml.Utilization, nvml.Return) {
			return nvml.Utilization{Gpu: 9, Memory: 6}, nvml.SUCCESS
		},
		GetDecoderUtilizationFunc: func() (uint32, uint32, nvml.Return) { return 7, 9, nvml.SUCCESS },
		GetMemoryErrorCounterFunc: func(
			kind nvml.MemoryErrorType, since nvml.EccCounterType, location nvml.MemoryLocation,
		) (uint64, nvml.Return) {
			if kind != nvml.MEMORY_ERROR_TYPE_CORRECTED || since != nvml.VOLATILE_ECC || counts[location] == 0 {
				return 0, nvml.ERROR_NOT_SUPPORTED
			}
			return counts[location], nvml.SUCCESS
		},
	})
	if got.ECCErrorsL1 != nil || *got.ECCErrorsL2 != 2 || *got.ECCErrorsMemory != 3 || got.MemoryReservedBytes != 4 ||
		*got.BAR1UsedBytes != 5 || *got.MemoryUtilizationPercent != 6 || *got.DecoderPercent != 7 {
		t.Fatalf("got %+v", got)
	}
}

func TestUnifiedMemoryIsTheHosts(t *testing.T) {
	gpu := &mock.Device{
		GetMemoryInfoFunc: func() (nvml.Memory, nvml.Return) { return nvml.Memory{}, nvml.ERROR_NOT_SUPPORTED },
		GetMemoryInfo_v2Func: func() (nvml.Memory_v2, nvml.Return) {
			return nvml.Memory_v2{}, nvml.ERROR_NOT_SUPPORTED
		},
	}
	total, used, result := memoryOf(completeDriver(), gpu)
	if result != nvml.SUCCESS || used == 0 || used > total || !hasUnifiedMemory(gpu) {
		t.Fatalf("got %d of %d bytes: %d", used, total, result)
	}
}
