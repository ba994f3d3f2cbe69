package driver

import (
	"math"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/driver/wire"
)

const statResident, statSwapped = "Memory resident", "Memory swapped out"

func swapRegionStats(d api.Device) map[string]*wire.Stat {
	use := d.SwapUse
	return map[string]*wire.Stat{
		statResident:    ratioStat(mebibytes(use.ResidentBytes), mebibytes(d.SwapRegionBytes()), "MiB"),
		statSwapped:     memoryStat(use.SwappedBytes),
		"Time swapping": {Real: wrapperspb.Double(use.SwappingPercent), Unit: "%"},
	}
}

func swappableGrantStats(grant api.Grant) map[string]*wire.Stat {
	var resident, swapped uint64
	for _, h := range grant.Devices {
		if h.Swap != nil {
			resident, swapped = resident+h.Swap.ResidentBytes, swapped+h.Swap.SwappedBytes
		}
	}
	return map[string]*wire.Stat{
		statResident: memoryStat(resident),
		statSwapped:  memoryStat(swapped),
		"Swap state": textStat(string(grant.Swap.State)),
		"Swap-ins":   {Integer: wrapperspb.Int64(int64(min(grant.Swap.SwapIns, math.MaxInt64)))},
		"Swap wait":  {Real: wrapperspb.Double(grant.Swap.WaitSeconds), Unit: "s"},
	}
}

func memoryStat(bytes uint64) *wire.Stat {
	return &wire.Stat{Integer: wrapperspb.Int64(mebibytes(bytes)), Unit: "MiB"}
}
