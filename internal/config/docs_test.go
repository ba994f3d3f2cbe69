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
)

const repository = "../.."

// sample is settings that a page or an example shows.
type sample struct {
	kind, text string
}

var (
	fencedBlock = regexp.MustCompile("(?ms)^( *)```(\\w*)[^\n]*\n(.*?)^ *```")
	inlineCode  = regexp.MustCompile("`(\\w+: [^`\n]+)`")
	firstKey    = regexp.MustCompile(`(?m)^(?:- )?[{ ]*"?([\w-]+)"?:`)
	commented   = regexp.MustCompile(`(?m)^#(\w+:|  )`)
	groupName   = regexp.MustCompile(`(socketGroup: *)[\w-]+`)

	configWrite = regexp.MustCompile(`(>>?|\btee(?: -a)?) *"?\S*prorata/config\.yaml`)
	hereDoc     = regexp.MustCompile(`<<-? *['"]?(\w+)`)
	echoed      = regexp.MustCompile(`(?s)\b(echo|printf) +((?:(?:'[^']*'|"(?:[^"\\]|\\.)*")[ \\\n]*)+)(?:>|\|)`)
	quoted      = regexp.MustCompile(`(?s)'[^']*'|"(?:[^"\\]|\\.)*"`)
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

// shellOutput returns what a script leaves in the config file, without running it.
func shellOutput(script string) (string, error) {
	var file string
	end := 0
	for _, write := range configWrite.FindAllStringSubmatchIndex(script, -1) {
		if how := script[write[2]:write[3]]; how == ">" || how == "tee" {
			file = ""
		}
		lineStart := strings.LastIndexByte(script[:write[0]], '\n') + 1
		line, below, _ := strings.Cut(script[lineStart:], "\n")
		echoes := echoed.FindAllStringSubmatchIndex(script[end:write[1]], -1)
		if marker := hereDoc.FindStringSubmatch(line); marker != nil {
			body, _, _ := strings.Cut(below+"\n", marker[1]+"\n")
			file += body
		} else if n := len(echoes); n > 0 && end+echoes[n-1][1] > lineStart {
			echo := echoed.FindStringSubmatch(script[end+echoes[n-1][0]:])
			file += printed(echo[1], echo[2])
		} else {
			return "", fmt.Errorf("cannot tell what %q writes; use echo, printf or a here-document", line)
		}
		end = write[1]
	}
	return file, nil
}

func printed(command, arguments string) string {
	var words []string
	for _, word := range quoted.FindAllString(arguments, -1) {
		words = append(words, strings.ReplaceAll(word[1:len(word)-1], `\"`, `"`))
	}
	if command == "echo" {
		return strings.Join(words, " ") + "\n"
	}
	if words[0] == `%s\n` {
		return strings.Join(words[1:], "\n") + "\n"
	}
	return strings.ReplaceAll(words[0], `\n`, "\n")
}

// samplesIn finds the settings in a page, a YAML file or a script.
func samplesIn(name, text string) ([]sample, error) {
	var candidates, scripts []string
	var samples []sample
	switch ext := filepath.Ext(name); {
	case ext == ".md":
		for _, block := range fencedBlock.FindAllStringSubmatch(text, -1) {
			body := strings.ReplaceAll("\n"+block[3], "\n"+block[1], "\n")[1:]
			if slices.Contains([]string{"yaml", "yml", "json", ""}, block[2]) && kindOf(body) != "" {
				candidates = append(candidates, body)
			} else {
				scripts = append(scripts, body)
			}
		}
		for _, span := range inlineCode.FindAllStringSubmatch(fencedBlock.ReplaceAllString(text, ""), -1) {
			if !strings.Contains(span[1], "…") && strings.HasSuffix(span[1], "}") {
				candidates = append(candidates, span[1])
			}
		}
	case filepath.Base(filepath.Dir(name)) == "config" && kindOf(text) == "":
		samples = append(samples, sample{"config", text})
	case ext == ".yaml" || ext == ".yml":
		candidates = append(candidates, commented.ReplaceAllString(text, "$1"))
	default:
		scripts = append(scripts, text)
	}
	for _, candidate := range candidates {
		if kind := kindOf(candidate); kind != "" {
			samples = append(samples, sample{kind, candidate})
		}
	}
	for _, script := range scripts {
		written, err := shellOutput(script)
		if err != nil {
			return nil, err
		}
		if written != "" {
			samples = append(samples, sample{"script", written})
		}
	}
	return samples, nil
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
		samples, err := samplesIn(path, string(text))
		if err != nil {
			t.Errorf("%s: %v", path, err)
		}
		for _, s := range samples {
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
	if counts["config"] < 10 || counts["catalogue"] == 0 || counts["script"] == 0 {
		t.Errorf("found too few samples, so the search is broken: %v", counts)
	}
}

func TestBrokenSamplesAreFound(t *testing.T) {
	const file = "/etc/prorata/config.yaml"
	shell := func(script string) string { return "```sh\n" + script + "\n```\n" }
	for page, want := range map[string]string{
		"```yaml\nusage: {retentionDay: 1}\n```\n":                            "retentionDay",
		"1. Set:\n   ```yaml\n   deviceSharin:\n     - layout: whole\n   ```": "deviceSharin",
		"Set `enforcer: {action: stop}` to stop them.":                        "stop",
		shell("echo 'usage: 1' >>" + file):                                    "usage must be",
		shell("echo \"usage: 1\" | sudo tee -a " + file):                      "usage must be",
		shell("printf 'usage:\\n  days: 1\\n' >" + file):                      `"days"`,
		shell("cat >" + file + " <<'END'\nnomad:\n  token: x\nEND\nreboot"):   `"token"`,
		shell("echo 'nomad: {}' >>" + file + "\necho 'nomad: {}' >>" + file):  "already set",
		shell("echo 'other' >/tmp/other\ngenerate-settings --all >" + file):   "cannot tell",
	} {
		samples, err := samplesIn("page.md", page)
		for _, s := range samples {
			err = errors.Join(err, s.load(t))
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q, for:\n%s", err, want, page)
		}
	}
}
