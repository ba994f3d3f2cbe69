package yamlfile

import "reflect"

// Decode is [Load] for a text, which errors call name. It leaves a ConfigMap as it is, for one whose
// keys mean something.
func Decode(name string, text []byte, into any) error {
	d := &decoder{path: name, budget: maxValues}
	roots, err := d.parse(text)
	if err != nil || len(roots) == 0 {
		return err
	}
	if len(roots) > 1 {
		return d.errorAt(roots[1], "a second document starts here; put all settings in one")
	}
	return d.fill(reflect.ValueOf(into).Elem(), roots[0], "the text")
}
