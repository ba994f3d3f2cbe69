package nearmiss_test

import (
	"testing"

	"github.com/prorata-gpu/prorata/internal/base/nearmiss"
)

func TestFind(t *testing.T) {
	known := []string{"qos", "model", "gpu_spec", "sharesPerGpu", "shareSize"}
	for name, want := range map[string]string{
		"QoS": "qos", "models": "model", "mdoel": "model", "GPU Specs": "gpu_spec", "share_per_gpus": "sharesPerGpu",
		"sharesSize": "shareSize", "dos": "", "node": "", "gpu_milli": "", "": "",
	} {
		if got, found := nearmiss.Find(name, known...); got != want || found != (want != "") {
			t.Errorf("%q gave %q, want %q", name, got, want)
		}
	}
}
