package quota

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestParse(t *testing.T) {
	got := configOf(t, "minRunTime: 5m", "quotas:",
		"  - {namespace: serving, guaranteed: 4, limit: 6, weight: 2}",
		"  - {namespace: research, guaranteed: 0.25}",
		"  - {namespace: research, model: H100, limit: 0}")
	want := Config{MinRunTime: 5 * time.Minute, HalfLife: DefaultHalfLife, Quotas: []Quota{
		{"serving", "", 4 * One, 6 * One, new(2.0), "quotas.yaml:3"},
		{"research", "", One / 4, Unlimited, nil, "quotas.yaml:4"},
		{"research", "H100", 0, 0, nil, "quotas.yaml:5"},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheExampleIsValid(t *testing.T) {
	text, err := os.ReadFile("../../examples/operator/quotas.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if config := configOf(t, string(text)); len(config.Quotas) != 4 {
		t.Errorf("got %+v", config)
	}
}

func TestABadFileNamesItsLineAndCause(t *testing.T) {
	const first = "quotas:\n- {namespace: a, limit: 2}\n"
	for text, want := range map[string]string{
		"":                                                  "q:1: the file lists no quotas",
		"minRunTime: 5m\nquotas:\n":                         "q:1: the file lists no quotas",
		"quotas: []\nminRunTime: 5":                         `q:2: "5" is not a duration`,
		"quotas: []\nhalfLife: -1h":                         `q:2: "-1h" is not a duration`,
		first + "- {guaranteed: 1}":                         "q:3: the entry has no namespace",
		first + "- {namespace: a}":                          `q:3: namespace "a" already has this entry, at q:2`,
		first + `- {namespace: "b, c"}`:                     "q:3: \"b, c\" is not the name of a Nomad namespace",
		first + "- {namespace: team-*}":                     "q:3: \"team-*\" is not the name of a Nomad namespace",
		first + "- {namespace: *, limit: 1}":                `q:3: YAML reads a bare * as an alias; write "*"`,
		first + "- namespace: * # the others":               `q:3: YAML reads a bare * as an alias; write "*"`,
		first + "- {namespace: b":                           "q:3: not valid YAML",
		first + "- namespace: b\n  limit: -1":               "q:4: -1 is out of range",
		first + "- namespace: b\n  limit:":                  "q:4: limit has no value",
		first + "- {namespace: b, weight: .nan}":            "q:3: ",
		first + "- {namespace: b, limit: 4 GPUs}":           `q:3: limit is "4 GPUs"`,
		first + "- {namespace: b, guarantee: 1}":            `q:3: unknown key "guarantee"`,
		first + "- {namespace: b, guaranteed: 3, limit: 2}": "q:3: the limit of 2 is below the guarantee of 3",
		first + "- {namespace: a, model: H100, guaranteed: 3}": "q:3: the guarantee of 3 " +
			"is above the namespace's overall limit",
		first + `- {namespace: b, model: "H100, A100"}`: "q:3: the model \"H100, A100\" is a list or a pattern",
		first + `- {namespace: b, model: ""}`:           `q:3: the model "" names no device`,
		first + `- {namespace: "*", guaranteed: 1}`:     `q:3: the namespace "*" cannot have a guarantee`,
	} {
		if _, err := Parse("q", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestMatchesModel(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"H100", "NVIDIA H100 80GB HBM3"}: true, {"a100", "NVIDIA A100-SXM4-80GB"}: true,
		{"A100 SXM4", "NVIDIA A100-SXM4-80GB"}: true, {"910b3", "910B3"}: true,
		{"A10", "NVIDIA A100-SXM4-80GB"}: false, {"L4", "NVIDIA L40S"}: false, {"H200", "NVIDIA GH200 480GB"}: false,
	} {
		if got := MatchesModel(pair[0], pair[1]); got != want {
			t.Errorf("MatchesModel(%q, %q) = %t", pair[0], pair[1], got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("minRunTime: 5m\nquotas:\n- {namespace: a, model: H100, guaranteed: 1, limit: 2, weight: 3}")
	f.Fuzz(func(t *testing.T, text string) {
		config, err := Parse("q", []byte(text))
		if err != nil {
			return
		}
		w := newWorld(config, gpuNode("H100", 2))
		w.submit("a", "a", 60).count = 3
		if !w.settle() {
			t.Error("the passes do not settle")
		}
	})
}
