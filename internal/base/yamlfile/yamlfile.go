// Package yamlfile reads settings that people write in YAML or JSON. It is lenient about how a file
// was saved and strict about what it says, and every error names the file and the line.
//
// A document is parsed, checked against the size limits, and rewritten in a canonical form. The YAML
// library decodes that, and then every value with a Validate method is checked.
//
// Struct fields are named by `yaml` tags, and match keys in any letter case. A `file` tag adds options,
// separated by semicolons:
//
//	position      the string field receives "path:line"
//	list          a list in the struct's place fills this field
//	key=a         a is the preferred spelling of the field's key
//	unlisted      the key is another project's spelling, which messages do not list
//	blank         the key with no value gives an empty list, and not nil
//	notblank      the key with no value is an error, and not the same as leaving it out
//	excludes=b    the preferred spelling cannot be used together with the key b
//	ignore=a,b    these keys are accepted and not read; a field of type [Ignored] lists those present
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

// Ignored has the position of each key that was accepted and not read.
type Ignored map[string]string

// Embedded is a value that holds a whole file, and so may be long and have many lines.
type Embedded string

// Load fills the struct or slice that into points at. An empty file leaves it as it is. A Kubernetes
// ConfigMap stands for the files in it. A control character in a value is only a warning, since a
// host must still start with a file that an earlier release took.
func Load(path string, into any) (warnings []string, err error) {
	text, err := textfile.Read(path, MaxBytes)
	if err != nil {
		return nil, err
	}
	s := newSource(path)
	s.lenient = true
	roots, err := s.parse(text, 0)
	if err != nil {
		return nil, err
	}
	roots, err = s.unwrap(roots)
	if err != nil {
		return nil, err
	}
	err = s.decode(roots, "the file", into)
	return s.warnings, err
}

// Decode is [Load] for a text, which errors call name. It leaves a ConfigMap as it is, for one whose
// keys mean something.
func Decode(name string, text []byte, into any) error {
	s := newSource(name)
	roots, err := s.parse(text, 0)
	if err != nil {
		return err
	}
	return s.decode(roots, "the text", into)
}

// source is one file, together with the files embedded in it.
type source struct {
	path   string
	budget budget
	// lenient lets a string have control characters, and an entry of a list be an empty string.
	lenient  bool
	warnings []string
	// ignored has the keys that were left out of each canonical mapping.
	ignored map[*yaml.Node]Ignored
	schemas map[reflect.Type]schema
}

func newSource(path string) *source {
	return &source{path: path, ignored: map[*yaml.Node]Ignored{}, schemas: map[reflect.Type]schema{}}
}

func (s *source) position(node *yaml.Node) string {
	return fmt.Sprintf("%s:%d", s.path, node.Line)
}

func (s *source) errorAt(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s: %w", s.position(node), fmt.Errorf(format, args...))
}

func (s *source) decode(roots []*yaml.Node, name string, into any) error {
	if len(roots) == 0 {
		return nil
	}
	if len(roots) > 1 {
		return s.errorAt(roots[1], "a second YAML document starts here; put everything in one document")
	}
	target := reflect.ValueOf(into).Elem()
	canonical, err := s.canonical(target.Type(), roots[0], name)
	if err != nil {
		return err
	}
	if err := canonical.Decode(into); err != nil {
		return fmt.Errorf("%s: %w", s.path, err)
	}
	return s.validate(target, canonical)
}

// whitespaceNormalizer replaces the spaces and line ends that come from web pages and word processors, which YAML does
// not accept as indentation. A value that needs such a character can write it as an escape in double quotes.
var whitespaceNormalizer = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ", "\u200b", "", "\ufeff", "")

// ReadText returns a file of settings as [Load] would parse it, for a caller with a parser of its own.
func ReadText(path string) ([]byte, error) {
	text, err := textfile.Read(path, MaxBytes)
	return []byte(whitespaceNormalizer.Replace(string(text))), err
}

// parse returns the documents that are not empty. The text follows the given number of lines of the file.
func (s *source) parse(data []byte, linesBefore int) ([]*yaml.Node, error) {
	text := []byte(whitespaceNormalizer.Replace(string(data)))
	if line, err := checkBeforeParsing(text); err != nil {
		return nil, fmt.Errorf("%s:%d: %w", s.path, linesBefore+line, err)
	}
	limits := loaderlimits.New(loaderlimits.DepthValue(maxDepth))
	loader, err := yaml.NewLoader(bytes.NewReader(text), yaml.WithPlugin(limits))
	if err != nil {
		return nil, err
	}
	var roots []*yaml.Node
	for {
		var document yaml.Node
		err := loader.Load(&document)
		if errors.Is(err, io.EOF) {
			return roots, nil
		}
		if err != nil {
			return nil, s.syntaxError(text, linesBefore, err)
		}
		shiftLines(&document, linesBefore)
		if at, err := s.budget.charge(&document, 0); err != nil {
			return nil, s.errorAt(at, "%w", err)
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			roots = append(roots, document.Content[0])
		}
	}
}

func shiftLines(node *yaml.Node, by int) {
	node.Line += by
	for _, child := range node.Content {
		shiftLines(child, by)
	}
}

var bareAsterisk = regexp.MustCompile(`[-:,\[] *\* *([,}\]#]|$)`)

func (s *source) syntaxError(text []byte, linesBefore int, err error) error {
	loadErr, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return fmt.Errorf("%s: not valid YAML or JSON: %w", s.path, err)
	}
	lines := strings.Split(strings.TrimRight(string(text), "\n"), "\n")
	number := min(max(loadErr.Mark.Line, 1), len(lines))
	line := lines[number-1]
	position := fmt.Sprintf("%s:%d", s.path, linesBefore+number)
	if strings.HasPrefix(strings.TrimLeft(line, " "), "\t") && !strings.ContainsAny(lines[0], "{[") {
		return fmt.Errorf("%s: the line is indented with a tab, which YAML forbids; use spaces", position)
	}
	if strings.HasPrefix(strings.TrimSpace(line), "```") {
		return fmt.Errorf("%s: the line is a Markdown code fence; remove it", position)
	}
	if bareAsterisk.MatchString(line) {
		return fmt.Errorf(`%s: YAML reads a bare * as an alias; write "*" in quotes`, position)
	}
	cause := fmt.Sprintf("%.200s", loadErr.Message)
	if start := loadErr.ContextMark.Line; start > 0 && start != number {
		cause += fmt.Sprintf(" (%s that starts on line %d)", loadErr.ContextMsg, linesBefore+start)
	}
	return fmt.Errorf("%s: not valid YAML or JSON: %s; the line is %.60q", position, cause, strings.TrimSpace(line))
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.Tag == "!!null"
}

// resolve returns the node that an alias stands for, and any other node as it is.
func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
