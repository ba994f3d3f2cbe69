package setup

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/hcl"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/config"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

func writeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestTheAgentsFilesAreMergedAsNomadMergesThem(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"a.hcl": "data_dir = \"/old\"\r\nbind_addr = \"192.0.2.1\"\r\nclient { enabled = true }\r\n" + `
			client {
				options { "driver.allowlist" = "exec" }
				drain_on_shutdown { deadline = "1h" }
			}
			tls = { http = true, ca_file = "/ca.pem" }
			plugin "nomad-device-prorata" { config { enabled = false } }
			plugin "docker" { config { volumes { enabled = true } } }`,
		"b.json": `{"data_dir": "/data", "region": "eu", "client": {"enabled": false}, "acl": [{"enabled": true}],
			"ports": {"http": 5656}, "tls": {"cert_file": "/c.pem"},
			"plugin": [
				{"nomad-device-prorata": {"config": {"socket": "/s"}}},
				{"nomad-device-nvidia": [{"config": [{"ignored_gpu_ids": ["GPU-1"]}]}]}]}`,
		"c.hcl":         `addresses { http = "127.0.0.2 192.0.2.2" }`,
		"d.hcl~":        "not loaded {",
		".#d.hcl":       "not loaded {",
		"nomad.env":     "not loaded {",
		"sub.hcl/e.hcl": "not loaded {",
		"extra.conf":    `plugin_dir = "/plugins"`,
	})
	got, err := readAgentConfig([]string{dir, filepath.Join(dir, "extra.conf")})
	want := AgentConfig{
		Dir: dir, Region: "eu", DataDir: "/data", PluginDir: "/plugins",
		HTTPHosts: []string{"127.0.0.2", "192.0.2.2"}, HTTPPort: 5656, Client: true, ACL: true, DrainsOnShutdown: true,
		TLS: AgentTLS{HTTP: true, CAFile: "/ca.pem", CertFile: "/c.pem"},
		Plugins: map[string]PluginBlock{
			"docker":              {File: filepath.Join(dir, "a.hcl")},
			pluginName:            {File: filepath.Join(dir, "b.json"), Socket: "/s"},
			"nomad-device-nvidia": {File: filepath.Join(dir, "b.json"), Ignored: device.UUIDs{"GPU-1"}},
		},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestAnEmptyPluginBlockIsFoundInEverySpelling(t *testing.T) {
	for _, text := range []string{
		`plugin "nomad-device-prorata" {}`,
		`plugin nomad-device-prorata { config {} }`,
		`{"plugin": {"nomad-device-prorata": {}}}`,
		`{"plugin": [{"nomad-device-prorata": {"config": {}}}]}`,
	} {
		got, err := readAgentConfig([]string{writeFiles(t, map[string]string{"a.hcl": text})})
		if _, found := got.Plugins[pluginName]; err != nil || !found {
			t.Errorf("%s gives %+v, %v", text, got.Plugins, err)
		}
	}
}

func TestABadAgentConfigIsNamed(t *testing.T) {
	dir := writeFiles(t, map[string]string{"cut/a.hcl": "client {", "type/a.json": `{"ports": 1}`, "none/README": ""})
	for name, want := range map[string]string{
		"cut": "cut/a.hcl", "type": "type/a.json", "none": "none has no .hcl", "gone": "gone does not exist",
	} {
		if _, err := readAgentConfig([]string{filepath.Join(dir, name)}); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", name, err, want)
		}
	}
}

func TestTheHypervisorReadsTheAccessFileAsItWasWritten(t *testing.T) {
	flags := nomadclient.Access{CACert: `/it's "a" \ # é.pem`, TLSServerName: "no"}
	access := config.MergeAccess(flags, nomadclient.Access{Address: "https://[::1]:4646", TokenFile: "/t: x"})
	text := accessText(access, flags)
	dir := writeFiles(t, map[string]string{"config.yaml": "", "nomad-access.yaml": text})
	loaded, err := config.Load(filepath.Join(dir, "config.yaml"))
	if err != nil || loaded.Nomad != access {
		t.Errorf("%s is read as %+v, %v", text, loaded.Nomad, err)
	}
	if got := earlierFlags(text, loaded.Nomad); got != flags {
		t.Errorf("the remembered flags are %+v, want %+v", got, flags)
	}
}

func TestThePolicyIsThatOfTheExample(t *testing.T) {
	example, err := os.ReadFile("../../../examples/nomad/policy.hcl")
	if err != nil {
		t.Fatal(err)
	}
	var rules [2]map[string]any
	for i, text := range []string{Policy, string(example)} {
		if err := hcl.Decode(&rules[i], text); err != nil {
			t.Fatal(err)
		}
	}
	if !reflect.DeepEqual(rules[0], rules[1]) {
		t.Errorf("setup prints %v, and the example has %v", rules[0], rules[1])
	}
}

func TestAShellReadsAQuotedWordAsItIs(t *testing.T) {
	for _, word := range []string{"", "/plain/a.pem", "it's", "a b", "$HOME", "*", "~", "a\nb", `"\`} {
		output, err := exec.Command("sh", "-c", "printf '[%s]' "+Quote(word)).Output()
		if err != nil || string(output) != "["+word+"]" {
			t.Errorf("%q is read as %q, %v", word, output, err)
		}
	}
}
