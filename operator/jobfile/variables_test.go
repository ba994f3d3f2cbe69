package jobfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const declaringJob = `
variable "v" { default = "default" }
variable "list" { type = list(string) }
variables { on = false }
job "j" {}`

func variableFiles(t *testing.T, texts ...string) (paths []string) {
	for _, text := range texts {
		path := filepath.Join(t.TempDir(), "vars")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		paths = append(paths, path)
	}
	return paths
}

func TestVariablesHaveNomadsPrecedence(t *testing.T) {
	env := []string{"NOMAD_VAR_v=env", "NOMAD_VAR_other=1", "list=1"}
	files := variableFiles(t, `v = "first"`, `{"v": "second"}`)
	for want, variables := range map[string]Variables{
		`v = "env"`:    {Environ: env},
		`v = "second"`: {Environ: env, Files: files},
		`v = "2"`:      {Environ: env, Files: files, Pairs: []string{"v=1", "v=2"}},
		`v = "[a]"`:    {Pairs: []string{"v=[a]"}},
		`list = ["a"]`: {Pairs: []string{`list=["a"]`}},
		`on = true`:    {Pairs: []string{"on=true", "typo=1"}, IgnoreUndeclared: true},
	} {
		got, err := variables.text("job.hcl", []byte(declaringJob))
		if err != nil || got != want+"\n" {
			t.Errorf("got %q, %v; want %s", got, err, want)
		}
	}
}

func TestBadVariablesAreRefused(t *testing.T) {
	for want, variables := range map[string]Variables{
		`--var: undefined variable "vv"; the job declares list, on, v`: {Pairs: []string{"vv=3"}},

		`vars:2: undefined variable "vv"`: {Files: variableFiles(t, "v = 1\nvv = 2")},
		"Attribute redefined":             {Files: variableFiles(t, "v = 1\nv = 2")},
		"limit of 1000 levels":            {Files: variableFiles(t, "v = "+strings.Repeat("[", 2000))},
		"is not NAME=VALUE":               {Pairs: []string{"v"}},
		"NOMAD_VAR_list":                  {Environ: []string{"NOMAD_VAR_list=a"}},
	} {
		_, err := variables.text("job.hcl", []byte(declaringJob))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAValueStaysText(t *testing.T) {
	const want = "${a} $${b} %{c} %%{d} \\${e} \"\\b\b\f\n<é>"
	text, err := Variables{Pairs: []string{"v=" + want}}.text("job.hcl", []byte(declaringJob))
	if err != nil {
		t.Fatal(err)
	}
	file, diagnostics := hclsyntax.ParseConfig([]byte(text), "vars", hcl.InitialPos)
	if diagnostics.HasErrors() {
		t.Fatal(diagnostics)
	}
	got, diagnostics := file.Body.(*hclsyntax.Body).Attributes["v"].Expr.Value(nil)
	if diagnostics.HasErrors() || got.AsString() != want {
		t.Errorf("got %#v, %v", got, diagnostics)
	}
}
