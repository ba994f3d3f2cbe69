package yamlfile

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// field is a struct field that a key sets.
type field struct {
	reflect.StructField
	// key is the name that the YAML library knows, and preferred the one that messages suggest.
	key, preferred string
}

// option returns an option of a field's `file` tag.
func option(f reflect.StructField, name string) (value string, ok bool) {
	for entry := range strings.SplitSeq(f.Tag.Get("file"), ";") {
		key, value, _ := strings.Cut(entry, "=")
		if key == name {
			return value, true
		}
	}
	return "", false
}

func (f field) has(name string) bool {
	_, ok := option(f.StructField, name)
	return ok
}

// schema is the keys of a struct type.
type schema struct {
	fields  []field
	ignored []string
	// annotated are the fields that describe the file, and that no key sets.
	annotated []reflect.StructField
}

// schemaOf caches its results, because a list has many entries of one type.
func (s *source) schemaOf(t reflect.Type) schema {
	known, ok := s.schemas[t]
	if !ok {
		known = newSchema(t)
		s.schemas[t] = known
	}
	return known
}

func newSchema(t reflect.Type) schema {
	var s schema
	for f := range t.Fields() {
		key, _, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		if key != "" && key != "-" {
			preferred, _ := option(f, "key")
			s.fields = append(s.fields, field{f, key, cmp.Or(preferred, key)})
		}
		if _, ok := option(f, "position"); ok || f.Type == reflect.TypeFor[Ignored]() {
			s.annotated = append(s.annotated, f)
		}
		if list, ok := option(f, "ignore"); ok {
			s.ignored = append(s.ignored, strings.Split(list, ",")...)
		}
	}
	return s
}

func (s schema) find(key string) (field, bool) {
	for _, f := range s.fields {
		if strings.EqualFold(key, f.key) || strings.EqualFold(key, f.preferred) {
			return f, true
		}
	}
	return field{}, false
}

// sectionWith returns the first key of a schema under which another key is valid, as for one that lost its indentation.
func (s *source) sectionWith(parent schema, key string) (section string, found bool) {
	for _, f := range parent.fields {
		t := f.Type
		for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			continue
		}
		if _, ok := s.schemaOf(t).find(key); ok {
			return f.preferred, true
		}
	}
	return "", false
}

func (s schema) ignores(key string) bool {
	return slices.ContainsFunc(s.ignored, func(ignored string) bool { return strings.EqualFold(key, ignored) })
}

// listField returns the field that a list in the struct's place fills.
func (s schema) listField() (field, bool) {
	for _, f := range s.fields {
		if _, ok := option(f.StructField, "list"); ok {
			return f, true
		}
	}
	return field{}, false
}
