package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/config"
)

func swapConfig(rule string) string { return "swapMemory: 96GiB\ndeviceSharing:\n  - {" + rule + "}\n" }

func TestBadSwapSettingsAreExplained(t *testing.T) {
	const hundred, clash = "sharesPerGpu: 100, ", "  - {shareSize: 1GiB, resourceName: nvidia/swap}"
	for text, want := range map[string]string{
		"swapMemory: lots": ":1: swapMemory: ",
		"swapMemory: 96":   "without a unit",
		"swapMemory: 0GiB": "swapMemory: ",
		"deviceSharing: [{sharesPerGpu: 2, swap: {shares: 1, factor: 2}}]": ":1: a rule with swap needs swapMemory",

		swapConfig(hundred + "swap: "):                                        ":3: swap has no value",
		swapConfig(hundred + "swap: true"):                                    ":3: ",
		swapConfig(hundred + "swap: {}"):                                      "swap.shares must be above 0",
		swapConfig(hundred + "swap: {shares: -5, factor: 2}"):                 ":3: ",
		swapConfig(hundred + "swap: {shares: 50}"):                            "swap.factor is required",
		swapConfig(hundred + "swap: {shares: 50, factor: 0.5}"):               "swap.factor is 0.5",
		swapConfig(hundred + "swap: {shares: 50, factor: .nan}"):              "factor",
		swapConfig(hundred + "swap: {shares: 50, factor: 201}"):               "the maximum is 10000",
		swapConfig(hundred + "swap: {shares: 50, factor: 2, unswappable: 5}"): "swap.unswappable: ",
		swapConfig(hundred + "swap: {shares: 50, facter: 2}"):                 "factor",
		swapConfig("layout: whole, swap: {shares: 1, factor: 2}"):             "cannot have a swap region",

		swapConfig(hundred + "reservedShares: 2, swap: {shares: 99, factor: 2}"): "reservedShares is only 98",
		swapConfig(hundred+"swap: {shares: 1, factor: 2}") + clash:               `:4: resourceName "nvidia/swap" is`,
	} {
		if _, err := config.Load(write(t, text)); err == nil || !strings.Contains(err.Error(), want) ||
			len(err.Error()) > 400 {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestASwapRuleDividesADevice(t *testing.T) {
	gpu := device.Device{UUID: "GPU-a", Vendor: "nvidia", Model: "G", MemoryBytes: 80 << 30}
	unified, npu := gpu, gpu
	unified.UnifiedMemory, npu.Slicing = true, &device.Slicing{Shares: 4}
	for _, c := range []struct {
		rule   string
		device device.Device
		want   string
	}{
		{"sharesPerGpu: 100, swap: {shares: 50, factor: 2}", gpu, "50 of 100 {nvidia/swap 50 100 1342177280}"},
		{"sharesPerGpu: 100, swap: {shares: 100, factor: 1.15}", gpu, "0 of 100 {nvidia/swap 100 115 "},
		{"sharesPerGpu: 10, reservedShares: 1, swap: {shares: 3, factor: 1.5}", gpu, "6 of 10 {nvidia/swap 3 4 "},
		{
			"resourceName: nvidia/gib, shareSize: 1GiB, swap: {shares: 40, factor: 1, unswappable: 1KiB}", gpu,
			"40 of 80 {nvidia/gib-swap 40 40 1024}",
		},
		{"shareSize: 1GiB, swap: {shares: 81, factor: 1}", gpu, "has only 80 shares that are not reserved"},
		{"sharesPerGpu: 4, swap: {shares: 2, factor: 2}", unified, "there is nowhere to swap it to"},
		{"modelName: G, sharesPerGpu: 4, swap: {shares: 2, factor: 2}", npu, "swap applies only to GPUs"},
		{"sharesPerGpu: 4, swap: {shares: 2, factor: 2}", npu, "4 of 4 { 0 0 0}"}, // the rule is for GPUs
		{"sharesPerGpu: 8, swap: {shares: 5, factor: 2}", gpu, "come to 100 GiB, but swapMemory is only 96 GiB"},
	} {
		loaded, err := config.Load(write(t, swapConfig(c.rule)))
		if err != nil {
			t.Fatal(err)
		}
		policy, _ := loaded.Policy() // it fails only for a catalogue
		offer, err := policy.Offer(c.device)
		got := fmt.Sprint(offer.Shares, " of ", offer.TotalShares(), offer.Swap, err,
			policy.CheckSwapMemory([]device.Offer{offer}))
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.rule, got, c.want)
		}
	}
}

func TestSwapMemoryMustBeBackedAndUsed(t *testing.T) {
	loaded, err := config.Load(write(t, "swapMemory: 96GiB"))
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(loaded.SwapMemory.CheckRAM(64 << 30))
	if !strings.Contains(got, "96 GiB, but this host has only 64 GiB") {
		t.Errorf("with too little RAM: %s", got)
	}
	if err := loaded.SwapMemory.CheckRAM(96 << 30); err != nil {
		t.Errorf("with enough RAM: %v", err)
	}
	if policy, _ := loaded.Policy(); !strings.Contains(fmt.Sprint(policy.Warnings(nil)), "swapMemory has no effect") {
		t.Errorf("the warnings are %q", policy.Warnings(nil))
	}
}
