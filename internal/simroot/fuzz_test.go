package simroot

import (
	"errors"
	"testing"
)

func FuzzSpec(f *testing.F) {
	for _, spec := range []string{
		"h100:2,T4", "a100/3g+2g+1g:2@12.8", "910b3:8,h200", "910a/2+3+5,310p3-duo:3",
		"a100/3g+1g,strict-memory,memory=2GiB,context=16MiB,link=1GiB",
	} {
		f.Add(spec)
	}
	f.Fuzz(func(t *testing.T, spec string) {
		spec, _, versionErr := cutCUDAVersion(spec)
		spec, chosen, optionsErr := cutOptions(spec)
		items, chips, npuErr := cutNPUs(spec)
		devices, err := parseGPUs(items, chosen.memoryBytes)
		if errors.Join(versionErr, optionsErr, npuErr, err) != nil {
			return
		}
		if len(devices)+len(chips) == 0 || len(devices) > maxDevices || len(chips) > maxChips {
			t.Fatalf("it has %d GPUs and %d NPUs", len(devices), len(chips))
		}
		seen := map[string]bool{}
		cut := map[uint32]uint64{}
		for _, d := range devices {
			if d.InstanceID != noInstance {
				cut[d.Card] += d.TotalBytes
			}
			if seen[d.uuid()] || cut[d.Card] > devices[d.Card].TotalBytes {
				t.Fatalf("%s is there twice, or its GPU has too little memory", d.uuid())
			}
			seen[d.uuid()] = true
		}
		for i := 1; i < len(chips); i++ {
			if chips[i].PhysicalID <= chips[i-1].PhysicalID {
				t.Fatalf("chip %d follows chip %d", chips[i].PhysicalID, chips[i-1].PhysicalID)
			}
		}
	})
}
