package telemetry

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

func get(status api.Status, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	Routes(func() api.Status { return status }).ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

// swappingHost has a GPU that is all swap region, and a swappable grant of two GPUs.
func swappingHost() api.Status {
	gpu := api.Device{SwapUse: &api.DeviceSwap{GrantedBytes: 30, SwappingPercent: 25, Thrashing: true}}
	gpu.UUID, gpu.Healthy, gpu.ShareBytes, gpu.Swap = "a", true, 2, device.SwapRegion{Shares: 10, Offered: 20}
	return api.Status{
		Devices: []api.Device{gpu}, SwapMemory: &api.HostSwap{LimitBytes: 40, UsedBytes: 5},
		Grants: []api.Grant{{
			ID: "g", Swappable: true, Swap: &api.GrantSwap{State: api.SwapWaiting, SwapIns: 3, WaitSeconds: 1.5},
			Devices: []api.Holding{
				{UUID: "a", Swap: &api.HoldingSwap{SwappedBytes: 4}},
				{UUID: "b", Swap: &api.HoldingSwap{SwappedBytes: 1}},
			},
		}},
	}
}

func TestSwapSeries(t *testing.T) {
	text := strings.NewReplacer(`,workload="(unnamed)"`, "", `,device="0"`, "").
		Replace(get(swappingHost(), "/metrics").Body.String())
	for _, want := range []string{
		`prorata_swap_memory_used_bytes 5`,
		`prorata_device_swap_region_bytes{uuid="a"} 20`,
		`prorata_device_swap_time_ratio{uuid="a"} 0.25`,
		`prorata_device_swap_thrashing{uuid="a"} 1`,
		`prorata_grant_swap_ins_total{id="g"} 3`,
		`prorata_grant_swap_wait_seconds_total{id="g"} 1.5`,
		`prorata_grant_swap_state{id="g",state="waiting"} 1`,
		`prorata_grant_swap_state{id="g",state="resident"} 0`,
		`prorata_grant_swap_swapped_bytes{id="g",uuid="b"} 1`,
	} {
		if !strings.Contains(text, "\n"+want+"\n") {
			t.Errorf("%s is not in:\n%s", want, text)
		}
	}
	if code := get(swappingHost(), "/readyz").Code; code != http.StatusOK {
		t.Errorf("a host with only swappable shares is not ready: %d", code)
	}

	plain := api.Status{Devices: make([]api.Device, 1), Grants: []api.Grant{{Devices: make([]api.Holding, 1)}}}
	if text := get(plain, "/metrics").Body.String(); strings.Contains(text, "swap") {
		t.Errorf("a host without a swap region has swap series:\n%s", text)
	}
}

func TestTheManualAndTheExamplesHaveTheSwapSeries(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile("../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	manual, names := read("docs/reference/metrics.md"), map[string]bool{}
	for _, family := range gatherSwap(swappingHost()) {
		names[family.GetName()] = true
		if !strings.Contains(manual, strings.NewReplacer(devicePrefix, "", grantPrefix, "").Replace(*family.Name)+"`") {
			t.Errorf("the manual lacks %s", family.GetName())
		}
	}
	examples := read("examples/monitoring/alerts.yaml") + read("examples/monitoring/dashboard.json")
	for _, name := range regexp.MustCompile(`prorata_\w*swap\w*`).FindAllString(examples, -1) {
		if !names[name] {
			t.Errorf("the examples use %s, which does not exist", name)
		}
	}
}
