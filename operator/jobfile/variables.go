package jobfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

const envPrefix = "NOMAD_VAR_"

// Variables are values for a job's HCL variables. As in Nomad, Pairs override Files, which override Environ, and
// a later entry overrides an earlier one.
type Variables struct {
	// Pairs are NAME=VALUE. The variable's type decides whether the value is text or an HCL expression.
	Pairs []string
	Files []string
	// Environ is the environment, of which the NOMAD_VAR_ entries that the job declares are used.
	Environ []string
	// IgnoreUndeclared skips the entries of Pairs and Files that the job does not declare, which are otherwise errors.
	IgnoreUndeclared bool
}

// text returns one variable file with the final values. Nomad's parse API takes only that, and ignores
// undeclared variables, so precedence and strictness are applied here.
func (v Variables) text(path string, job []byte) (string, error) {
	hasPrefix := func(entry string) bool { return strings.HasPrefix(entry, envPrefix) }
	if len(v.Pairs)+len(v.Files) == 0 && !slices.ContainsFunc(v.Environ, hasPrefix) {
		return "", nil
	}
	declared, err := declarations(path, job)
	if err != nil {
		return "", err
	}
	a := assignments{declared: declared, ignoreUndeclared: v.IgnoreUndeclared, values: map[string]cty.Value{}}
	if err := errors.Join(a.addEnviron(v.Environ), a.addFiles(v.Files), a.addPairs(v.Pairs)); err != nil {
		return "", err
	}
	return a.encode()
}

// assignments has the latest value of each variable.
type assignments struct {
	declared         map[string]valueSyntax
	ignoreUndeclared bool
	values           map[string]cty.Value
}

func (a assignments) addEnviron(environ []string) error {
	for _, entry := range environ {
		key, text, _ := strings.Cut(entry, "=")
		name, isVariable := strings.CutPrefix(key, envPrefix)
		_, isDeclared := a.declared[name]
		if !isVariable || !isDeclared {
			continue
		}
		if err := a.addText(key, name, text); err != nil {
			return err
		}
	}
	return nil
}

func (a assignments) addFiles(paths []string) error {
	for _, path := range paths {
		attributes, err := readVariableFile(path)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(attributes)) {
			if _, isDeclared := a.declared[name]; !isDeclared {
				origin := fmt.Sprintf("%s:%d", path, attributes[name].Range.Start.Line)
				if err := a.undeclared(origin, name); err != nil {
					return err
				}
				continue
			}
			value, diagnostics := attributes[name].Expr.Value(nil)
			if diagnostics.HasErrors() {
				return diagnostics
			}
			a.values[name] = value
		}
	}
	return nil
}

func (a assignments) addPairs(pairs []string) error {
	last := map[string]string{}
	for _, pair := range pairs {
		name, text, found := strings.Cut(pair, "=")
		if !found || !hclsyntax.ValidIdentifier(name) {
			return fmt.Errorf("the variable %.60q is not NAME=VALUE", pair)
		}
		last[name] = text
	}
	var err error
	for _, name := range slices.Sorted(maps.Keys(last)) {
		if _, isDeclared := a.declared[name]; isDeclared {
			err = errors.Join(err, a.addText("--var "+name, name, last[name]))
		} else {
			err = errors.Join(err, a.undeclared("--var", name))
		}
	}
	return err
}

func (a assignments) addText(origin, name, text string) error {
	if !textfile.IsText([]byte(text)) {
		return fmt.Errorf("%s: the value is not UTF-8", origin)
	}
	if !a.declared[name].isExpression(text) {
		a.values[name] = cty.StringVal(text)
		return nil
	}
	if err := checkNesting(origin, []byte(text)); err != nil {
		return err
	}
	expression, diagnostics := hclsyntax.ParseExpression([]byte(text), origin, hcl.InitialPos)
	if !diagnostics.HasErrors() {
		a.values[name], diagnostics = expression.Value(nil)
	}
	if diagnostics.HasErrors() {
		return fmt.Errorf("%w The variable is not a string or a number, so write its value in HCL", diagnostics)
	}
	return nil
}

func (a assignments) undeclared(origin, name string) error {
	if a.ignoreUndeclared {
		return nil
	}
	names := "none"
	if len(a.declared) > 0 {
		names = strings.Join(slices.Sorted(maps.Keys(a.declared)), ", ")
	}
	return fmt.Errorf("%s: undefined variable %.60q; the job declares %.300s. "+
		"Correct the name, or ignore it with --hcl2-strict=false", origin, name, names)
}

// encode writes each value as JSON, which is an HCL expression once its template sequences are escaped.
func (a assignments) encode() (string, error) {
	escaper := strings.NewReplacer("${", `\u0024{`, "%{", `\u0025{`)
	var file strings.Builder
	for _, name := range slices.Sorted(maps.Keys(a.values)) {
		value, err := ctyjson.SimpleJSONValue{Value: a.values[name]}.MarshalJSON()
		if err != nil {
			return "", fmt.Errorf("variable %q: %w", name, err)
		}
		// HCL lacks JSON's \b and \f. An escaped backslash is matched so that it is not taken for the start of one.
		text := strings.NewReplacer(`\\`, `\\`, `\b`, `\u0008`, `\f`, `\u000c`).Replace(string(value))
		fmt.Fprintf(&file, "%s = %s\n", name, escaper.Replace(text))
	}
	return file.String(), nil
}

// readVariableFile reads HCL or JSON, as Nomad's -var-file does.
func readVariableFile(path string) (hcl.Attributes, error) {
	text, err := textfile.Read(path, maxBytes)
	if err != nil {
		return nil, err
	}
	if err := checkNesting(path, text); err != nil {
		return nil, err
	}
	var file *hcl.File
	var diagnostics hcl.Diagnostics
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		file, diagnostics = hcljson.Parse(text, path)
	} else {
		file, diagnostics = hclsyntax.ParseConfig(text, path, hcl.InitialPos)
	}
	if diagnostics.HasErrors() {
		return nil, diagnostics
	}
	attributes, diagnostics := file.Body.JustAttributes()
	if diagnostics.HasErrors() {
		return nil, diagnostics
	}
	return attributes, nil
}
