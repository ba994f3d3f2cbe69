package yamlfile

import (
	"reflect"
	"slices"

	"go.yaml.in/yaml/v4"
)

// validate walks a decoded value beside its canonical node. It records positions, and calls Validate
// methods from the leaves up.
func (s *source) validate(value reflect.Value, node *yaml.Node) error {
	value = reflect.Indirect(value)
	var errs errorList
	switch value.Kind() {
	case reflect.Slice:
		for i := 0; i < value.Len() && !errs.full(); i++ {
			errs.add(s.validate(value.Index(i), node.Content[i]))
		}
	case reflect.Struct:
		schema := s.schemaOf(value.Type())
		s.annotate(value, schema, node)
		for nodes := range slices.Chunk(node.Content, 2) {
			f, _ := schema.find(nodes[0].Value)
			errs.add(s.validate(value.FieldByIndex(f.Index), nodes[1]))
		}
	}
	if len(errs) > 0 {
		return errs.err()
	}
	if checked, ok := value.Interface().(interface{ Validate() error }); ok {
		if err := checked.Validate(); err != nil {
			return s.errorAt(node, "%w", err)
		}
	}
	return nil
}

func (s *source) annotate(value reflect.Value, schema schema, node *yaml.Node) {
	for _, f := range schema.annotated {
		if target := value.FieldByIndex(f.Index); f.Type == reflect.TypeFor[Ignored]() {
			target.Set(reflect.ValueOf(s.ignored[node]))
		} else {
			target.SetString(s.position(node))
		}
	}
}
