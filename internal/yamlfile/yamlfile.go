// Package yamlfile reads settings that people write in YAML or JSON. It is lenient about how a file
// was saved and strict about what it says, and every error names the file and the line.
//
// Struct fields are named by `yaml` tags, and match keys in any letter case. A string field tagged
// `file:"position"` receives "path:line"; a tag `file:"ignore=a,b"` lists keys to pass over. A
// value with a Validate method is checked once it is filled.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Load fills the struct or slice that into points at. An empty file leaves it as it is.
func Load(path string, into any) error {
	text, err := ReadText(path)
	if err != nil {
		return err
	}
	d := &decoder{path: path, budget: maxValues}
	root, err := d.parse(text)
	if err != nil || root == nil {
		return err
	}
	return d.fill(reflect.ValueOf(into).Elem(), root, "the file")
}

// parse returns the file's one document that is not empty, or nil.
func (d *decoder) parse(text []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for parser := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		err := parser.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, d.syntaxError(text, err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			return nil, d.errorAt(document.Content[0], "a second document starts here; put all settings in one")
		default:
			root = document.Content[0]
		}
	}
}

func (d *decoder) syntaxError(text []byte, err error) error {
	problem, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return fmt.Errorf("%s: not valid YAML or JSON: %w", d.path, err)
	}
	lines := strings.Split(strings.TrimRight(string(text), "\n"), "\n")
	number := min(max(problem.Mark.Line, 1), len(lines))
	if strings.HasPrefix(strings.TrimLeft(lines[number-1], " "), "\t") && !strings.ContainsAny(lines[0], "{[") {
		return fmt.Errorf("%s:%d: the line is indented with a tab, which YAML forbids; use spaces", d.path, number)
	}
	cause := problem.Message
	if start := problem.ContextMark.Line; start > 0 && start != number {
		cause += fmt.Sprintf(" (%s that starts on line %d)", problem.ContextMsg, start)
	}
	return fmt.Errorf("%s:%d: not valid YAML or JSON: %s; the line is %.60q", d.path, number, cause, strings.TrimSpace(lines[number-1]))
}
