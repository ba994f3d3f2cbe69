package config

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/device"
)

// eachFile fuzzes the content of a file.
func eachFile(f *testing.F, try func(t *testing.T, path string), seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	path := filepath.Join(f.TempDir(), "file.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		try(t, path)
	})
}

func FuzzCatalogue(f *testing.F) {
	const entry = "- {model: X1, fullModelName: Card, costPerHour: 1.5, fp16TFlops: 30}\n"
	eachFile(f, func(t *testing.T, path string) {
		policy, err := Config{GPUInfoConfig: path}.Policy()
		if err != nil {
			return
		}
		for _, model := range policy.Catalog {
			offer, err := policy.Offer(device.Device{Model: model.Name, MemoryBytes: 1 << 34})
			_, marshalErr := json.Marshal(offer)
			if err != nil || marshalErr != nil || offer.TFLOPS < 0 || offer.CostPerHour < 0 {
				t.Fatalf("%+v gives the offer %+v (%v, %v)", model, offer, err, marshalErr)
			}
		}
	}, entry, configMap("gpu-info.yaml", entry), strings.Replace(entry, "1.5", ".nan", 1),
		strings.Replace(entry, "30", "inf", 1))
}

func FuzzVNPUs(f *testing.F) {
	eachFile(f, func(t *testing.T, path string) {
		c := Config{VNPUConfig: path}
		if c.LoadVNPUs() != nil {
			return
		}
		for _, chip := range c.VNPUs.Chips {
			if err := chip.Validate(); err != nil {
				t.Fatalf("a bad chip was accepted: %v", err)
			}
			for _, template := range chip.Templates {
				if err := template.Validate(); err != nil {
					t.Fatalf("a bad template was accepted: %v", err)
				}
			}
		}
	}, "vnpus:\n"+chipList+nodeList, configMap("device-config.yaml", "vnpus:\n"+chipList),
		"vnpus: {configs: [{chipName: a, templates: [~]}, ~]}")
}
