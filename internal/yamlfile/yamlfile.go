// Package yamlfile reads settings that people write in YAML or JSON. It is lenient about how a file
// was saved and strict about what it says, and every error names the file and the line.
//
// Struct fields are named by `yaml` tags, and match keys in any letter case. A string field tagged
// `file:"position"` receives "path:line"; a tag `file:"ignore=a,b"` lists keys to pass over. A
// list in a struct's place fills its field tagged `file:"list"`. A value with a Validate method is
// checked once it is filled. A Kubernetes ConfigMap stands for the files in it.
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
	roots, err := d.parse(text)
	if err == nil {
		roots, err = d.unwrap(roots)
	}
	if err != nil || len(roots) == 0 {
		return err
	}
	if len(roots) > 1 {
		return d.errorAt(roots[1], "a second document starts here; put all settings in one")
	}
	return d.fill(reflect.ValueOf(into).Elem(), roots[0], "the file")
}

// parse returns the documents that are not empty.
func (d *decoder) parse(text []byte) (roots []*yaml.Node, err error) {
	for parser := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		err := parser.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return roots, nil
		case err != nil:
			return nil, d.syntaxError(text, err)
		case len(document.Content) > 0 && !isNull(document.Content[0]):
			roots = append(roots, document.Content[0])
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
