package config_test

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/config"
)

var (
	h100 = device.Device{UUID: otherUUID, Vendor: "nvidia", Model: "NVIDIA H100 80GB HBM3", MemoryBytes: 80 << 30}
	mig  = device.Device{
		UUID: "MIG-33333333-2222-3333-4444-555555555555", Vendor: "nvidia", Model: "NVIDIA A100-SXM4-80GB",
		MemoryBytes: 40 << 30, MIG: &device.MIG{CardUUID: "GPU-a", InstanceID: 2, Profile: "3g.40gb"},
	}
)

// checkWarnings takes the text that each config must be warned with, which is empty for no warning.
func checkWarnings(t *testing.T, cases map[string]string, devices ...device.Device) {
	t.Helper()
	for text, want := range cases {
		got := strings.Join(loadPolicy(t, text).Warnings(devices), "\n")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q, for:\n%s", got, want, text)
		}
	}
}

func rules(selectors ...string) string {
	return "deviceSharing: [{sharesPerGpu: 7, " + strings.Join(selectors, "}, {sharesPerGpu: 7, ") + "}]"
}

func TestReleasedFilesLoadWithAWarning(t *testing.T) {
	const repeated = "maxQoS: [{namespace: a, qos: low}, {namespace: [b, a], qos: high}]"
	checkWarnings(t, map[string]string{
		"maxQoS: [{namespace: team_a, qos: low}]":                        "cannot be a Nomad namespace",
		"maxQoS: [{namespace: dev-*, qos: low}]":                         "cannot be a Nomad namespace",
		repeated:                                                         `"a" twice`,
		"ignored_gpu_ids: " + otherUUID + ";" + t4.UUID:                  "is not a UUID",
		rules("modelName: ''"):                                           "an entry of modelName is empty",
		rules("uuid: ''"):                                                "is not a UUID",
		rules(`modelName: "A10\nT4"`):                                    "has a line break",
		"nodes: [{filterDevices: {index: 1}}]":                           "has no name",
		"nodes: [{name: a, filterDevices: {index: -1}}]":                 "negative index",
		"vnpuConfig: " + write(t, "nodes: [{name: a}]\nignoredXids: 48"): "sets ignoredXids",
		"gpuInfoConfig: " + write(t, `[{model: X, vendor: "a\tb"}]`):     "control character",
	}, t4)

	if offer, err := loadPolicy(t, rules("modelName: ''")).Offer(t4); err != nil || offer.Shares != 0 {
		t.Errorf("an empty name matched: %d shares, %v", offer.Shares, err)
	}
	c, err := config.Load(write(t, repeated))
	want := device.QoSCeilings{"a": device.QoSLow, "b": device.QoSHigh}
	if got, _ := c.MaxQoS.Ceilings(); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAPriceKeepsTheBuiltInTFLOPS(t *testing.T) {
	for more, want := range map[string]float64{"": 989, ", fp16TFlops: 800": 800} {
		catalogue := write(t, "[{fullModelName: "+h100.Model+", costPerHour: 2.5"+more+"}]")
		offer, err := loadPolicy(t, "gpuInfoConfig: "+catalogue).Offer(h100)
		if err != nil || offer.TFLOPS != want || offer.CostPerHour != 2.5 {
			t.Errorf("got %v TFLOPS at %v (%v), want %v", offer.TFLOPS, offer.CostPerHour, err, want)
		}
	}
}

func TestRulesThatMissTheirGPUs(t *testing.T) {
	const byModel = "modelName: Tesla T4"
	checkWarnings(t, map[string]string{
		rules(byModel, "uuid: "+t4.UUID):                    "never applies on this host",
		rules(byModel, byModel):                             "never applies on this host",
		rules("modelName: " + mig.FullName()):               "includes a MIG profile",
		rules("modelName: H100 SXM"):                        `exact name, "` + h100.Model,
		rules("modelName: H100_SXM5"):                       `exact name, "` + h100.Model,
		rules(byModel + ", migid: 0"):                       "not in MIG mode",
		rules("migid: 9"):                                   "this host has [2]",
		rules("uuid: "):                                     "uuid is empty",
		rules("uuid: []"):                                   "uuid is empty",
		rules("modelName: []"):                              "modelName is empty",
		rules("reservedShares: 7"):                          "leaves no share",
		"usage: {metaKeys: team owner}":                     "read as one key",
		"usage: {metaKeys: meta.team}":                      `meta block, "team"`,
		"gpuInfoConfig: " + write(t, "[{model: H100_SXM}]"): "set its fullModelName",

		rules("uuid: "+t4.UUID, byModel):           "",
		rules("migid: 2", "modelName: "+mig.Model): "",
		rules("uuid: [], " + byModel):              "",
		rules("modelName: NVIDIA A30, migid: 9"):   "",
		rules("reservedShares: 6"):                 "",
		"usage: {metaKeys: [team, cost.centre]}":   "",
	}, t4, h100, mig)

	pcie := h100
	pcie.Model = "NVIDIA H100 PCIe"
	checkWarnings(t, map[string]string{
		rules("modelName: H100 SXM"): "",
		rules("migid: 9"):            "",
		rules("migid: 0"):            "not in MIG mode",
	}, pcie)
}

func TestAnUnknownRuleKeyListsOnlyOurSpellings(t *testing.T) {
	_, err := config.Load(write(t, rules("colour: red")))
	if err == nil || !strings.Contains(err.Error(), "shareSize") || strings.Contains(err.Error(), "metagpus") {
		t.Errorf("got %v", err)
	}
}

func TestANamedFileCannotBeAPipe(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{
		"gpuInfoConfig", "vnpuConfig", "nomad:\n caCert", "nomad:\n clientCert", "nomad:\n clientKey",
	} {
		_, err := config.Load(write(t, key+": "+pipe))
		if err == nil || !strings.Contains(err.Error(), "use a regular file") {
			t.Errorf("%s gave %v", key, err)
		}
	}

	written := make(chan error, 1)
	go func() { written <- os.WriteFile(pipe, []byte("gpuInfoConfig: "+os.DevNull), 0o600) }()
	for _, path := range []string{pipe, os.DevNull, write(t, "nomad: {tokenFile: "+pipe+"}")} {
		if _, err := config.Load(path); err != nil {
			t.Errorf("%s gave %v", path, err)
		}
	}
	if err := <-written; err != nil {
		t.Error(err)
	}
}
