package yamlfile

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// maxFiles bounds the work that a ConfigMap can cause.
const maxFiles = 64

// unwrap turns documents that are all ConfigMaps into one with the content of their files, and leaves
// any others as they are.
func (d *decoder) unwrap(roots []*yaml.Node) ([]*yaml.Node, error) {
	var files []*yaml.Node
	for _, root := range roots {
		kind := valueOf(root, "kind")
		if kind == nil && valueOf(root, "apiVersion") == nil {
			return roots, nil
		}
		if kind == nil || !strings.EqualFold(kind.Value, "ConfigMap") {
			return nil, d.errorAt(root, `the only Kubernetes object that can hold settings has "kind: ConfigMap"`)
		}
		data := valueOf(root, "data")
		if data == nil || data.Kind != yaml.MappingNode {
			return nil, d.errorAt(root, "the ConfigMap has no data")
		}
		for pair := range slices.Chunk(data.Content, 2) {
			files = append(files, pair[1])
		}
	}
	if len(files) > maxFiles {
		return nil, d.errorAt(files[maxFiles], "a ConfigMap may hold at most %d files", maxFiles)
	}

	var merged []*yaml.Node
	for _, file := range files {
		// The padding gives the inner file the line numbers of the outer.
		padding := file.Line - 1
		if file.Style&yaml.LiteralStyle != 0 {
			padding++
		}
		documents, err := d.parse([]byte(strings.Repeat("\n", padding) + file.Value))
		if err != nil {
			return nil, err
		}
		if file.Kind != yaml.ScalarNode { // its "|" was left out
			documents = []*yaml.Node{file}
		}
		for _, document := range documents {
			if len(merged) > 0 && merged[0].Kind == document.Kind && document.Kind != yaml.ScalarNode {
				merged[0].Content = append(merged[0].Content, document.Content...)
			} else {
				merged = append(merged, document)
			}
		}
	}
	return merged, nil
}

func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	if mapping.Kind != yaml.MappingNode {
		return nil
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			return pair[1]
		}
	}
	return nil
}
