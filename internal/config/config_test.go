package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/config"
)

const clean = `deviceSharing:
  - resourceName: acme/slice
    modelName: [NVIDIA A100 80GB PCIe]
    migid: [9, 10]
    metagpusPerGpu: 40
  - metagpusPerGpuMemoryChunkMB: 1024
    reservedChunks: 2
`

func write(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func utf16(order unicode.Endianness, bom unicode.BOMPolicy) string {
	text, _ := unicode.UTF16(order, bom).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	return text
}

func TestFilesReadTheSameHoweverTheyWereSaved(t *testing.T) {
	want := []device.Rule{
		{Resource: "acme/slice", Models: []string{"NVIDIA A100 80GB PCIe"}, MIGIDs: []int{9, 10}, Shares: 40},
		{ChunkMiB: 1024, Reserved: 2},
	}
	for name, text := range map[string]string{
		"clean":           clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":             "\ufeff" + clean,
		"UTF-16LE":        utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":        utf16(unicode.BigEndian, unicode.UseBOM),
		"no-break spaces": strings.ReplaceAll(clean, " ", "\u00a0"),
		"quoted numbers": strings.NewReplacer("40", `"40"`, "[9, 10]", `['9', "10"]`, "1024", `' 1024'`).
			Replace(clean),
		"leading zeros":     strings.NewReplacer("40", "040", " 10]", " 010]", "1024", "1024.0").Replace(clean),
		"other letter case": strings.NewReplacer("migid", "migId", "deviceSharing", "devicesharing").Replace(clean),
		"one for a list":    strings.NewReplacer("[NVIDIA", "NVIDIA", "PCIe]", "PCIe").Replace(clean),
		"document markers":  "---\n" + clean + "nomad:\n---\n# the end\n",
		"a merge key": strings.Replace(clean, "metagpusPerGpu: 40",
			"<<: {metagpusPerGpu: 40, resourceName: not/this}", 1),
		"JSON": "{\n\t\"deviceSharing\": [\n\t\t{\"resourceName\":\"acme\\/slice\", \"modelName\": " +
			"[\"NVIDIA A100 80GB PCIe\"], \"migid\": [9, 10], \"metagpusPerGpu\": 40},\n" +
			"\t\t{\"metagpusPerGpuMemoryChunkMB\": 1024, \"reservedChunks\": 2, \"layout\": null}\n\t]\n}\n",
	} {
		got, err := config.Load(write(t, text))
		for i := range got.DeviceSharing {
			got.DeviceSharing[i].Source = ""
		}
		if err != nil || !reflect.DeepEqual(got.DeviceSharing, want) {
			t.Errorf("%s: got %+v, %v", name, got.DeviceSharing, err)
		}
	}
}

func TestErrorsNameTheFileTheLineAndTheCause(t *testing.T) {
	edit := func(from, to string) string { return strings.Replace(clean, from, to, 1) }
	for _, c := range []struct{ text, want string }{
		{edit("reservedChunks", "reserveChunks"), `:7: unknown key "reserveChunks"; the valid keys here are uuid`},
		{clean + "sharing: 1\n", `:8: unknown key "sharing"`},
		{edit("40", "many"), `:5: metagpusPerGpu is "many", but must be a plain number`},
		{edit("40", "-40"), ":5: metagpusPerGpu is \"-40\", but cannot be negative"},
		{edit("40", "2.5"), ":5: metagpusPerGpu is \"2.5\", but must be a whole number"},
		{edit("40", "[40]"), ":5: metagpusPerGpu must be a single value"},
		{edit("40", "50000"), ":2: sharesPerGpu is 50000, but the maximum is 10000"},
		{edit("1024", "1,024"), ":6: metagpusPerGpuMemoryChunkMB is \"1,024\", but a comma"},
		{edit("1024", "1GiB"), ":6: metagpusPerGpuMemoryChunkMB is \"1GiB\", but must be a plain number"},
		{edit("acme/slice", "“acme/slice”"), ":2: resourceName is \"“acme/slice”\", which has typographic quotes"},
		{edit("    migid", "\tmigid"), ":4: the line is indented with a tab"},
		{edit("migid: [9, 10]", "resourcename: a/b"), `:4: "resourcename" is already set on line 2`},
		{edit("migid: [9, 10]", "migid: a: b"), ":4: not valid YAML or JSON"},
		{edit("    reservedChunks", "   reservedChunks"), ":7: not valid YAML or JSON"},
		{
			edit("10]", "10"),
			":5: not valid YAML or JSON: did not find expected ',' or ']' (while parsing a flow sequence that starts " +
				"on line 4)",
		},
		{edit("PCIe", "PCIe\x1a"), ":3: the line has the control character U+001A"},
		{edit("PCIe", "PCI\xe9"), ":3: this is not UTF-8 or UTF-16 text"},
		{utf16(unicode.LittleEndian, unicode.IgnoreBOM), ":1: this is not UTF-8 or UTF-16 text with a byte order mark"},
		{clean + "---\n" + clean, ":9: a second YAML document"},
		{clean + "  -\n", ":8: an entry of deviceSharing is empty"},
		{"deviceSharing:\n  metagpusPerGpu: 4\n", ":2: deviceSharing must be a list"},
		{"enforcer:\n  action: stop\n", `:2: enforcer.action is "stop", but must be warn, kill or off`},
		{"enforcer:\n  gracePeriod: 30\n", `:2: enforcer.gracePeriod is "30", but must be a duration such as 30s`},
		{"enforcer:\n  gracePeriod: -1s\n", `:2: enforcer.gracePeriod is "-1s"`},
		{"enforcer:\n  tolerance: 1GB\n", `:2: enforcer.tolerance must be 0 or a size: "1GB" is ambiguous`},
		{clean + "socketGroup: no-such-group", `:8: socketGroup: this host has no group "no-such-group"`},
		{"- 1\n", ":1: the file must be a set of"},
		{"nomad:\n  address: localhost:4646\n", ":2: the Nomad address \"localhost:4646\" must start with http://"},
		{"nomad: &a\n  <<: *a\n", ":2: values are nested more than 64 deep, or an alias refers to itself"},
		{strings.Repeat("#\n", 1<<20), ": the file is larger than the limit of 1 MiB"},
		{
			"deviceSharing: [&r {metagpusPerGpu: 1, migid: [" + strings.Repeat("1,", 9999) + "1]}" +
				strings.Repeat(",*r", 9999) + "]",
			":1: the file holds more than",
		},
	} {
		path := write(t, c.text)
		if _, err := config.Load(path); err == nil || !strings.Contains(err.Error(), path+c.want) {
			t.Errorf("got %v\nwant %s", err, c.want)
		}
	}
}

func TestTheEnforcerOnlyWarnsUnlessTold(t *testing.T) {
	for text, want := range map[string]device.Enforcement{
		"": {
			Action:         device.ActionWarn,
			Grace:          10 * time.Second,
			ToleranceBytes: 128 << 20,
		},
		"enforcer: {action: off, tolerance: 1g}": {
			Action:         device.ActionOff,
			Grace:          10 * time.Second,
			ToleranceBytes: 1 << 30,
		},
		"enforcer: {action: Kill, gracePeriod: 0, tolerance: 0}": {Action: device.ActionKill},
	} {
		c, err := config.Load(write(t, text))
		if got, _ := c.Enforcer.Rule(); err != nil || got != want {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
}

func TestTheCatalogueTakesTensorFusionsKeys(t *testing.T) {
	path := write(t, "gpuInfoConfig: models.yaml")
	load := func(catalogue string) (device.Policy, error) {
		if err := os.WriteFile(filepath.Join(filepath.Dir(path), "models.yaml"), []byte(catalogue), 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := config.Load(path)
		if err != nil {
			t.Fatal(err)
		}
		return c.Policy()
	}
	policy, err := load("- {model: X1, fullModelName: NVIDIA X1, vendor: NVIDIA, costPerHour: '0.5', fp16TFlops: " +
		"71.2, maxPartitions: 7, partitionTemplates: [{a: b}]}")
	if model, _ := policy.Catalog.Find("x1"); err != nil || model.FP16TFLOPS != 71.2 || model.CostPerHour != 0.5 {
		t.Fatalf("got %+v, %v", policy, err)
	}
	_, err = load("- model: X1\n  fp16: 3")
	if !strings.Contains(fmt.Sprint(err), `models.yaml:2: unknown key "fp16"`) {
		t.Fatalf("got %v", err)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(clean)
	f.Add(utf16(unicode.BigEndian, unicode.IgnoreBOM))
	f.Add("deviceSharing: &a [*a, {? [a]: b, <<: [*a]}]")
	f.Fuzz(func(t *testing.T, text string) {
		path := write(t, text)
		c, err := config.Load(path)
		if err != nil && !strings.Contains(err.Error(), path) {
			t.Fatalf("the error does not name the file: %v", err)
		}
		for _, rule := range c.DeviceSharing {
			if err := rule.Validate(); err != nil {
				t.Fatalf("a bad rule was accepted: %v", err)
			}
		}
	})
}
