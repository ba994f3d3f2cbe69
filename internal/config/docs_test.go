package config_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/base/nearmiss"
	"github.com/prorata-gpu/prorata/internal/config"
	"github.com/prorata-gpu/prorata/internal/manual"
)

const repository = "../.."

// sample is settings that a page or an example shows.
type sample struct {
	kind, text string
}

var (
	inlineMapping = regexp.MustCompile("`(\\w+: [^`\n…]+})`")
	firstKey      = regexp.MustCompile(`(?m)^(?:- )?[{ ]*"?([\w-]+)"?:`)
	commented     = regexp.MustCompile(`(?m)^#(\w+:|  )`)
	groupName     = regexp.MustCompile(`(socketGroup: *)[\w-]+`)
)

// kindOf tells prorata's files from other YAML, such as a pod or Prometheus's rules, by the first key.
// A misspelled key still counts, and so fails to load.
func kindOf(text string) string {
	match := firstKey.FindStringSubmatch(text)
	if match == nil {
		return ""
	}
	var keys []string
	for field := range reflect.TypeFor[config.Config]().Fields() {
		keys = append(keys, field.Tag.Get("yaml"))
	}
	_, isConfigKey := nearmiss.Find(match[1], keys...)
	firstLine, _, _ := strings.Cut(text, "\n")
	switch {
	case isConfigKey || strings.Contains(firstLine, "prorata/config.yaml"):
		return "config"
	case strings.Contains(text, "fullModelName:"):
		return "catalogue"
	}
	return ""
}

// samplesIn finds the configuration in a page or a YAML file.
func samplesIn(name, text string) (samples []sample) {
	var candidates []string
	switch ext := filepath.Ext(name); {
	case ext == ".md":
		for _, block := range manual.Parse([]byte(text)).Blocks {
			if slices.Contains([]string{"yaml", "yml", "json", ""}, block.Language) {
				candidates = append(candidates, block.Text)
			}
		}
		for _, span := range inlineMapping.FindAllStringSubmatch(text, -1) {
			candidates = append(candidates, span[1])
		}
	case filepath.Base(filepath.Dir(name)) == "config" && kindOf(text) == "":
		return []sample{{"config", text}}
	case ext == ".yaml" || ext == ".yml":
		candidates = append(candidates, commented.ReplaceAllString(text, "$1"))
	}
	for _, candidate := range candidates {
		if kind := kindOf(candidate); kind != "" {
			samples = append(samples, sample{kind, candidate})
		}
	}
	return samples
}

func (s sample) load(t *testing.T) error {
	// The group that a page names need not exist on the machine that runs the test.
	path := write(t, groupName.ReplaceAllString(s.text, "${1}0"))
	if s.kind == "catalogue" {
		_, err := config.Config{GPUInfoConfig: path}.Policy()
		return err
	}
	if strings.Contains(s.text, "metagpusPerGpu") || strings.Contains(s.text, "reservedChunks") {
		return errors.New("write sharesPerGpu, shareSize and reservedShares")
	}
	_, err := config.Load(path)
	return err
}

func TestEveryDocumentedConfigLoads(t *testing.T) {
	counts := map[string]int{}
	visit := func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		for _, s := range samplesIn(path, string(text)) {
			counts[s.kind]++
			if err := s.load(t); err != nil {
				t.Errorf("%s: %v, in:\n%s", path, err, s.text)
			}
		}
		return nil
	}
	for _, root := range []string{"README.md", "docs", "examples", "packaging/config.yaml"} {
		if err := filepath.WalkDir(filepath.Join(repository, root), visit); err != nil {
			t.Fatal(err)
		}
	}
	t.Log(counts)
	if counts["config"] < 10 || counts["catalogue"] == 0 {
		t.Errorf("found too few samples, so the search is broken: %v", counts)
	}
}

func TestBrokenSamplesAreFound(t *testing.T) {
	for page, want := range map[string]string{
		"```yaml\nusage: {retentionDay: 1}\n```\n":                            "retentionDay",
		"1. Set:\n   ```yaml\n   deviceSharin:\n     - layout: whole\n   ```": "deviceSharin",
		"Set `enforcer: {action: stop}` to stop them.":                        "stop",
	} {
		var err error
		for _, s := range samplesIn("page.md", page) {
			err = errors.Join(err, s.load(t))
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q, for:\n%s", err, want, page)
		}
	}
}
