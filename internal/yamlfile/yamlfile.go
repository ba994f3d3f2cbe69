// Package yamlfile reads settings that people write in YAML or JSON. It is lenient about how a file
// was saved and strict about what it says, and every error names the file and the line.
//
// Struct fields are named by `yaml` tags, and match keys in any letter case. A string field tagged
// `file:"position"` receives "path:line"; a tag `file:"ignore=a,b"` lists keys to pass over. A
// struct with a Validate method is checked once it is filled.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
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

var (
	// The parser gives its line in text only.
	syntaxMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	tabIndent     = regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`)
)

func (d *decoder) syntaxError(text []byte, err error) error {
	isJSON := bytes.IndexAny(bytes.TrimSpace(text), "{[") == 0
	if at := tabIndent.FindIndex(text); at != nil && !isJSON {
		line := bytes.Count(text[:at[0]], []byte("\n")) + 1
		return fmt.Errorf("%s:%d: the line is indented with a tab, which YAML forbids; use spaces", d.path, line)
	}
	match := syntaxMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1]) // the parser leaves out line 1
	return fmt.Errorf("%s:%d: not valid YAML or JSON: %s", d.path, max(line, 1), match[2])
}
