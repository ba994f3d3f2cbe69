package yamlfile

import "reflect"

// Decode is [Load] for a document that another one holds as a text. Errors call it name.
func Decode(name string, text []byte, into any) error {
	d := &decoder{path: name, budget: maxValues}
	root, err := d.parse(text)
	if err != nil || root == nil {
		return err
	}
	return d.fill(reflect.ValueOf(into).Elem(), root, "the text")
}
