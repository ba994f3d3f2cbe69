package driver

import (
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
)

// memoryState is also the summary of a device in the whole layout.
const memoryState = "Memory state"

// wholeStats returns the stats of nomad-device-nvidia, with its names and units. As in that plugin, each is always
// present, and is the string "N/A" where there is no reading.
func wholeStats(d api.Device) map[string]*wire.Stat {
	reading, ratings := d.Reading, d.Ratings
	var details device.Details
	var usedMiB *int64
	if reading.Details != nil { // the driver has answered
		details = *reading.Details
		// nomad-device-nvidia counts the memory that the driver reserves as used.
		usedMiB = new(mebibytes(details.MemoryReservedBytes + reading.MemoryUsedBytes))
	}
	var bar1MiB *int64
	if details.BAR1UsedBytes != nil {
		bar1MiB = new(mebibytes(*details.BAR1UsedBytes))
	}
	// nomad-device-nvidia reports zero for a sensor or counter that a GPU lacks, and N/A for a MIG instance.
	orZero := func(value *int) *int {
		if value == nil && reading.Details != nil && d.MIG == nil {
			return new(0)
		}
		return value
	}

	return map[string]*wire.Stat{
		memoryState: outOf(stat(usedMiB, "MiB", "Memory in use, out of the total"),
			mebibytes(ratings.TotalMemoryBytes)),
		"BAR1 buffer state": outOf(stat(bar1MiB, "MiB", "BAR1 memory in use, out of the total"),
			mebibytes(ratings.BAR1Bytes)),
		"Power usage": outOf(stat(orZero(reading.PowerWatts), "W", "Power draw, out of the power limit"),
			int64(ratings.PowerWatts)),
		"Temperature":         stat(orZero(reading.TemperatureCelsius), "C", "Temperature of the GPU's die"),
		"GPU utilization":     stat(reading.UtilizationPercent, "%", "Time in which a kernel was running"),
		"Memory utilization":  stat(details.MemoryUtilizationPercent, "%", "Time in which memory was read or written"),
		"Encoder utilization": stat(reading.EncoderPercent, "%", "Time in which the video encoder was busy"),
		"Decoder utilization": stat(details.DecoderPercent, "%", "Time in which the video decoder was busy"),
		"ECC L1 errors":       stat(orZero(details.ECCErrorsL1), "#", "Errors corrected in the L1 cache"),
		"ECC L2 errors":       stat(orZero(details.ECCErrorsL2), "#", "Errors corrected in the L2 cache"),
		"ECC memory errors":   stat(orZero(details.ECCErrorsMemory), "#", "Errors corrected in device memory"),
	}
}

func stat[N int | int64](value *N, unit, description string) *wire.Stat {
	if value == nil {
		return &wire.Stat{Text: wrapperspb.String("N/A"), Unit: unit, Description: description}
	}
	return &wire.Stat{Integer: wrapperspb.Int64(int64(*value)), Unit: unit, Description: description}
}

func outOf(s *wire.Stat, total int64) *wire.Stat {
	if s.Integer != nil {
		s.OutOf = wrapperspb.Int64(total)
	}
	return s
}
