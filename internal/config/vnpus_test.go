package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/device/ascend/vnpu"
)

const chipList = `- chipName: X1
  commonWord: AscendX
  resourceName: example.com/AscendX
  resourceMemoryName: example.com/AscendX-memory
  resourceCoreName: example.com/AscendX-core
  memoryAllocatable: 900
  memoryCapacity: 1000
  memoryFactor: 1
  aiCore: 8
  aiCPU: 4
  runtimeClassName: ""
  overwriteEnv: false
  superPod: true
  templates:
    - name: small
      memory: 250
      aiCore: 2
      aiCPU: 1
`

const nodeList = `nodes:
  - name: here
    hami-vnpu-core: true
    vDeviceCount: 8
    filterDevices: {index: [3], uuid: [ab]}
`

func configMap(name, content string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: any\ndata:\n  " + name + ": |-\n    " +
		strings.ReplaceAll(content, "\n", "\n    ") + "\n"
}

func loadFiles(t *testing.T, main, other string) (Config, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{"config.yaml": main, "other.yaml": other} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c, err := Load(filepath.Join(dir, "config.yaml"))
	if err == nil {
		err = c.LoadVNPUs()
	}
	return c, err
}

func TestVNPUsReadTheSameInEveryShape(t *testing.T) {
	want := vnpu.Chip{
		Name: "X1", Type: "AscendX", Allocatable: 900, Capacity: 1000, AICores: 8, AICPUs: 4, Paired: true,
		Templates: []vnpu.Template{{Name: "small", Memory: 250, AICores: 2, AICPUs: 1}},
	}
	list := "vnpus:\n" + chipList
	asMap := "vnpus:\n  hamiVnpuCore: false\n  configs:\n  " + strings.ReplaceAll(chipList, "\n", "\n  ") + "\n"
	twoMaps := configMap("device-config.yaml", asMap) + "---\n" + configMap("node-config.yaml", nodeList)
	for name, files := range map[string][2]string{
		"a list":                {list + nodeList},
		"a map":                 {asMap + nodeList},
		"a ConfigMap":           {configMap("device-config.yaml", "nvidia:\n  deviceSplitCount: 10\n"+list+nodeList)},
		"two ConfigMaps":        {twoMaps},
		"a file of its own":     {"vnpuConfig: other.yaml\n", twoMaps},
		"saved with CRLF":       {"\ufeff" + strings.ReplaceAll(twoMaps, "\n", "\r\n")},
		"a ConfigMap with no |": {strings.ReplaceAll(twoMaps, " |-", "")},
	} {
		c, err := loadFiles(t, files[0], files[1])
		if err != nil || len(c.VNPUs.Chips) != 1 {
			t.Errorf("%s: got %+v and %v", name, c.VNPUs, err)
			continue
		}
		got := c.VNPUs.Chips[0]
		got.Source = ""
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
		here := c.Node("here")
		if !here.Ignores(3, "") || !here.Ignores(0, "AB") || here.Ignores(0, "") || c.Node("there").Ignores(3, "") {
			t.Errorf("%s: the nodes are %+v", name, c.Nodes)
		}
	}
}

func TestBadVNPUsAreNamed(t *testing.T) {
	edited := func(old, with string) string {
		return "vnpus:\n" + strings.Replace(chipList, old, with, 1)
	}
	for text, want := range map[string]string{
		edited("chipName: X1", "chipName:"): "config.yaml:2: chipName is missing",
		edited("memory: 250", "memory: 0"): "config.yaml:16: " +
			"template small needs its memory",
		edited("memory: 250", "memory: 2000"): "template small has more memory, " +
			"aiCore or aiCPU than the whole X1",
		edited("memory: 250", "memory: 8Gi"):                           `memory is "8Gi", but must be a plain number`,
		edited("Allocatable: 900", "Allocatable: 1001"):                "more memoryAllocatable than memoryCapacity",
		edited("Capacity: 1000", "Capacity: 68719476736"):              "is too large",
		edited("name: small", "name: a template"):                      "npu-smi info -t template-info",
		edited("superPod: true", "superPod: maybe"):                    "must be true or false",
		edited("aiCPU: 1", "aiCPU: 1\n    - {name: small, memory: 1}"): "lists template small twice",
		"vnpus:\n" + chipList + chipList:                               "X1 has two entries",
		"vnpus:\n" + chipList + "vnpuConfig: other.yaml\n":             "keep one",
		"vnpuConfig: other.yaml\n":                                     "has neither vnpus nor nodes",
		configMap("a", edited("aiCPU: 1", "aiCPUs: 1")):                `config.yaml:25: unknown key "aiCPUs"`,
		configMap("a", "vnpus: [\n"):                                   "config.yaml:7: not valid YAML",
		"kind: ConfigMap\n":                                            "the ConfigMap has no data",
	} {
		if _, err := loadFiles(t, text, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q, for:\n%s", err, want, text)
		}
	}
}

// PRORATA_TEST_VNPUS may be a pattern for files of HAMi's to try as well.
func TestVNPUFilesLoad(t *testing.T) {
	others, _ := filepath.Glob(os.Getenv("PRORATA_TEST_VNPUS"))
	for _, path := range append(others, "../../examples/config/ascend.yaml") {
		if c, err := Load(path); err != nil || len(c.VNPUs.Chips)+len(c.Nodes) == 0 {
			t.Errorf("%s: got %+v and %v", path, c, err)
		}
	}
}
