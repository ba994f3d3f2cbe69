package yamlfile

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// maxValues bounds the work that aliases can multiply.
const maxValues = 200_000

type decoder struct {
	path   string
	budget int
}

func (d *decoder) errorAt(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", d.path, node.Line, fmt.Errorf(format, args...))
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.Tag == "!!null"
}

// visit counts a value against the budget, and returns what it stands for if it is an alias.
func (d *decoder) visit(node *yaml.Node) (*yaml.Node, error) {
	if d.budget--; d.budget < 0 {
		return nil, d.errorAt(node, "the file holds more than %d values, counting those behind aliases", maxValues)
	}
	if node.Kind == yaml.AliasNode {
		return node.Alias, nil
	}
	return node, nil
}

// fill sets a value from a node. Messages call the value name.
func (d *decoder) fill(value reflect.Value, node *yaml.Node, name string) error {
	node, err := d.visit(node)
	switch {
	case err != nil || isNull(node):
		return err
	case value.Kind() == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		return d.fill(value.Elem(), node, name)
	case value.Kind() == reflect.Struct:
		return d.fillStruct(value, node, name)
	case value.Kind() == reflect.Slice:
		if err := d.fillSlice(value, node, name); err != nil {
			return err
		}
		return d.validate(value, node)
	case node.Kind != yaml.ScalarNode:
		return d.errorAt(node, "%s must be a single value", name)
	}
	text := strings.TrimSpace(node.Value)
	if err := setScalar(value, text); err != nil {
		return d.errorAt(node, "%s is %.60q, %w", name, text, err)
	}
	return d.validate(value, node)
}

func (d *decoder) validate(value reflect.Value, node *yaml.Node) error {
	if checked, ok := value.Interface().(interface{ Validate() error }); ok {
		if err := checked.Validate(); err != nil {
			return d.errorAt(node, "%w", err)
		}
	}
	return nil
}

func (d *decoder) fillSlice(value reflect.Value, node *yaml.Node, name string) error {
	items := node.Content
	switch isRecords := value.Type().Elem().Kind() == reflect.Struct; {
	case node.Kind == yaml.ScalarNode && !isRecords:
		items = []*yaml.Node{node}
	case node.Kind != yaml.SequenceNode:
		return d.errorAt(node, `%s must be a list, with "- " before each entry`, name)
	}
	value.Set(reflect.MakeSlice(value.Type(), len(items), len(items)))
	var problems []error
	for i, item := range items {
		if isNull(item) {
			return d.errorAt(item, "an entry of %s is empty", name)
		}
		if err := d.fill(value.Index(i), item, "an entry of "+name); err != nil {
			problems = append(problems, err)
		}
		if len(problems) == maxProblems || d.budget < 0 {
			break
		}
	}
	return errors.Join(problems...)
}

// maxProblems is how many faults are reported for one list or one set of keys.
const maxProblems = 10

// entry is a key and its value.
type entry struct{ key, value *yaml.Node }

// entries lists a mapping's own keys, then those that it merges in with "<<" and does not override.
func (d *decoder) entries(node *yaml.Node, name string, depth int) ([]entry, error) {
	if node.Kind != yaml.MappingNode {
		return nil, d.errorAt(node, `%s must be a set of "key: value" lines`, name)
	}
	var all []entry
	var merges []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		switch line, repeated := lines[strings.ToLower(key.Value)]; {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merges = append(merges, value.Content...)
		case key.Tag == "!!merge":
			merges = append(merges, value)
		case repeated:
			return nil, d.errorAt(key, "%.60q is already set on line %d", key.Value, line)
		default:
			lines[strings.ToLower(key.Value)] = key.Line
			all = append(all, entry{key, value})
		}
	}
	d.budget -= len(all)
	for _, merge := range merges {
		if depth == 10 {
			return nil, d.errorAt(merge, `"<<" is nested too deeply`)
		}
		merge, err := d.visit(merge)
		if err != nil {
			return nil, err
		}
		inherited, err := d.entries(merge, `what follows "<<"`, depth+1)
		if err != nil {
			return nil, err
		}
		for _, e := range inherited {
			if _, overridden := lines[strings.ToLower(e.key.Value)]; !overridden {
				lines[strings.ToLower(e.key.Value)] = e.key.Line
				all = append(all, e)
			}
		}
	}
	return all, nil
}

func (d *decoder) fillStruct(value reflect.Value, node *yaml.Node, name string) error {
	for field, target := range value.Fields() {
		if node.Kind == yaml.SequenceNode && field.Tag.Get("file") == "list" {
			if err := d.fillSlice(target, node, name); err != nil {
				return err
			}
			return d.validate(value, node)
		}
	}
	entries, err := d.entries(node, name, 0)
	if err != nil {
		return err
	}
	var keys, ignored []string
	fields := map[string]reflect.Value{}
	for field, target := range value.Fields() {
		if key := field.Tag.Get("yaml"); key != "" && key != "-" {
			keys = append(keys, key)
			fields[strings.ToLower(key)] = target
		}
		if tag := field.Tag.Get("file"); tag == "position" {
			target.SetString(fmt.Sprintf("%s:%d", d.path, node.Line))
		} else if list, ok := strings.CutPrefix(tag, "ignore="); ok {
			ignored = strings.Split(strings.ToLower(list), ",")
		}
	}

	var problems []error
	for _, e := range entries {
		key := strings.ToLower(strings.TrimSpace(e.key.Value))
		if target, ok := fields[key]; ok {
			err = d.fill(target, e.value, e.key.Value)
		} else if !slices.Contains(ignored, key) {
			err = d.errorAt(e.key, "unknown key %.60q; the keys here are %s", e.key.Value, strings.Join(keys, ", "))
		}
		if err != nil && len(problems) < maxProblems {
			problems, err = append(problems, err), nil
		}
	}
	if len(problems) > 0 {
		return errors.Join(problems...)
	}
	return d.validate(value, node)
}

// setScalar goes by a value's text and not its YAML type, so that quotes change nothing.
func setScalar(value reflect.Value, text string) error {
	if strings.ContainsAny(text, "“”‘’") {
		return errors.New(`which has typographic quotes; use " or '`)
	}
	if value.Kind() == reflect.String {
		value.SetString(text)
		return nil
	}

	if value.Kind() == reflect.Bool {
		truth, ok := map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}[strings.ToLower(text)]
		if !ok {
			return errors.New("but must be true or false")
		}
		value.SetBool(truth)
		return nil
	}

	number, err := strconv.ParseFloat(text, 64)
	switch {
	case strings.Contains(text, ","):
		return errors.New("but a comma may mark thousands or decimals; write 1500 or 1.5")
	case err != nil || math.IsNaN(number) || math.Abs(number) > 1<<53:
		return errors.New("but must be a plain number")
	case value.CanFloat():
		value.SetFloat(number)
	case number != math.Trunc(number):
		return errors.New("but must be a whole number")
	case value.CanInt():
		value.SetInt(int64(number))
	case number < 0:
		return errors.New("but cannot be negative")
	default:
		value.SetUint(uint64(number))
	}
	return nil
}
