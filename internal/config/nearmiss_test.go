package config_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/config"
)

const otherUUID = "GPU-99999999-2222-3333-4444-555555555555"

func loadPolicy(t *testing.T, text string) device.Policy {
	t.Helper()
	c, err := config.Load(write(t, text))
	if err != nil {
		t.Fatal(err)
	}
	if err := c.LoadVNPUs(); err != nil {
		t.Fatal(err)
	}
	policy, err := c.Policy()
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func TestNearMissesThatWork(t *testing.T) {
	bare := strings.TrimPrefix(t4.UUID, "GPU-")
	for text, want := range map[string]int{
		"ignored_gpu_ids: [" + bare + "]":                                               0,
		"ignored_gpu_ids: " + otherUUID + ", " + t4.UUID:                                0,
		"deviceSharing: [{uuid: " + bare + ", sharesPerGpu: 7}]":                        7,
		"deviceSharing:\n- uuid: " + otherUUID + ", " + t4.UUID + "\n  sharesPerGpu: 7": 7,
		"deviceSharing:\n- modelName: ['NVIDIA A10,Tesla T4']\n  sharesPerGpu: 7":       7,
	} {
		if offer, err := loadPolicy(t, text).Offer(t4); err != nil || offer.Shares != want {
			t.Errorf("got %d shares (%v), want %d, for:\n%s", offer.Shares, err, want, text)
		}
	}

	want := device.QoSCeilings{"dev": device.QoSLow, "test": device.QoSLow}
	for _, namespaces := range []string{"dev, test", "[dev, test]"} {
		c, err := config.Load(write(t, "maxQoS:\n- qos: low\n  namespace: "+namespaces))
		if got, _ := c.MaxQoS.Ceilings(); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s gave %v, %v", namespaces, got, err)
		}
	}

	c, err := config.Load(write(t, "nodes:\n- {name: npu1, filterDevices: {index: 1}}\n"+
		"- {name: NPU1.example, filterDevices: {index: 2}}\n- {name: npu1.other, filterDevices: {index: 3}}"))
	node := c.Node("npu1.example")
	if err != nil || !node.Ignores(1, "") || !node.Ignores(2, "") || node.Ignores(3, "") {
		t.Errorf("got %+v, %v", node, err)
	}
}

func TestSeveralNumbersNeedBrackets(t *testing.T) {
	_, err := config.Load(write(t, "ignoredXids: 48, 79"))
	if err == nil || !strings.Contains(err.Error(), "write several values as a list: [48, 79]") {
		t.Errorf("got %v", err)
	}
}

func TestNearMissesThatAreWarnedOf(t *testing.T) {
	t.Setenv("NOMAD_ADDR", "")
	rule := func(selector string) string {
		return "deviceSharing: [{sharesPerGpu: 7, " + selector + "}]"
	}
	for text, want := range map[string]string{
		"nvidia: {deviceSplitCount: 10}": "config.yaml:1: " +
			"HAMi's nvidia section is ignored",
		"gpuInfoConfig: " + write(t, ""):                              "has no entries",
		"nomad: {tokenFile: token}":                                   "no effect without an address",
		"ignored_gpu_ids: " + t4.UUID[:len(t4.UUID)-1]:                "is not a UUID",
		rule("uuid: 0"):                                               `config.yaml:1: uuid "0" is not a UUID`,
		rule("uuid: all"):                                             "is not a UUID",
		rule("uuid: " + otherUUID + " " + t4.UUID):                    "is not a UUID",
		rule("modelName: T4"):                                         `write the exact name, "Tesla T4"`,
		rule("modelName: tesla-t4"):                                   `write the exact name, "Tesla T4"`,
		rule("modelName: 'Tesla*'"):                                   `write the exact name, "Tesla T4"`,
		rule("uuid: '*'}, {sharesPerGpu: 2, modelName: Tesla T4"):     "the rule never applies",
		"gpuInfoConfig: " + write(t, "[{model: T4, costPerHour: 1}]"): `set its fullModelName to "Tesla T4"`,

		// These are for other hosts of a fleet.
		"cambricon: {resourceCountName: x}": "",
		"ignored_gpu_ids: " + otherUUID:     "",
		rule("uuid: " + otherUUID):          "",
		rule("modelName: Tesla P4"):         "",
	} {
		got := strings.Join(loadPolicy(t, text).Warnings([]device.Device{t4}), "\n")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q, for:\n%s", got, want, text)
		}
	}
	npu := device.Device{Vendor: "huawei", Model: "910B3"}
	if got := loadPolicy(t, "nvidia: {deviceSplitCount: 10}").Warnings([]device.Device{npu}); len(got) > 0 {
		t.Errorf("a host without NVIDIA's GPUs is warned: %q", got)
	}
}

func TestAliasesCannotMultiplyTheWork(t *testing.T) {
	long := strings.Repeat("x", 500_000)
	aliases := strings.Repeat("*a,", 90_000)
	inner := "deviceSharing: [{sharesPerGpu: 1, migid: [" + strings.Repeat("1,", 80_000) + "]}]"
	for name, c := range map[string]struct{ text, want string }{
		"a long string": {
			"deviceSharing: [{sharesPerGpu: 1, modelName: [&a " + long + "," + aliases + "]}]", "4 MiB",
		},
		"a long key": {"nodes: [&a {? " + long + ": 1}," + aliases + "]", "4 MiB"},
		"commas in a string": {
			"usage: {metaKeys: [&a '" + strings.Repeat("a,", 2000) + "'," + aliases[:1500] + "]}", "values",
		},
		"a ConfigMap":    {"kind: ConfigMap\ndata: {a: &a '" + inner + "', b: *a, c: *a}", "values"},
		"nesting":        {strings.Repeat("[", 100_000), "depth"},
		"a flow mapping": {"{" + strings.Repeat("a,", 500_000), "100000 commas"},
		"a tag's prefix": {"%TAG !a! " + long + "\n---\n[" + strings.Repeat("!a!b c,", 100) + "]", "%TAG"},
		"many documents": {strings.Repeat("a\n...\n---\n", 90_000), "a second YAML document"},
		"one long value": {"driverRoot: " + long, "longer than the limit"},
	} {
		_, err := config.Load(write(t, c.text))
		if err == nil || !strings.Contains(err.Error(), c.want) || len(err.Error()) > 4000 {
			t.Errorf("%s: got %.500v, want %q", name, err, c.want)
		}
	}
}

func TestAMisplacedKeyNamesItsSection(t *testing.T) {
	for text, section := range map[string]string{"sharesPerGpu: 4": "deviceSharing", "tokenFile: token": "nomad"} {
		if _, err := config.Load(write(t, text)); err == nil || !strings.HasSuffix(err.Error(), "under "+section) {
			t.Errorf("%q gave %v, want a hint at %s", text, err, section)
		}
	}
}
