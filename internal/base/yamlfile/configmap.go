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
func (s *source) unwrap(roots []*yaml.Node) ([]*yaml.Node, error) {
	var files []*yaml.Node
	for _, root := range roots {
		kind := valueOf(root, "kind")
		if kind == nil && valueOf(root, "apiVersion") == nil {
			return roots, nil
		}
		if kind == nil || !strings.EqualFold(kind.Value, "ConfigMap") {
			return nil, s.errorAt(root, `unsupported Kubernetes object; only "kind: ConfigMap" can hold configuration`)
		}
		data := valueOf(root, "data")
		if data == nil || data.Kind != yaml.MappingNode {
			return nil, s.errorAt(root, "the ConfigMap has no data")
		}
		for nodes := range slices.Chunk(data.Content, 2) {
			files = append(files, resolve(nodes[1]))
		}
	}
	if len(files) > maxFiles {
		return nil, s.errorAt(files[maxFiles], "a ConfigMap may hold at most %d files", maxFiles)
	}

	var merged []*yaml.Node
	for _, file := range files {
		documents, err := s.embedded(file)
		if err != nil {
			return nil, err
		}
		for _, document := range documents {
			if len(merged) > 0 && merged[0].Kind == document.Kind && document.Kind != yaml.ScalarNode {
				merged[0].Content = append(merged[0].Content, document.Content...)
			} else {
				first := *document // a copy, since an alias may refer to the document too
				first.Content = slices.Clone(first.Content)
				merged = append(merged, &first)
			}
		}
	}
	return merged, nil
}

// embedded returns the documents of one of a ConfigMap's files, with the line numbers of the outer file.
func (s *source) embedded(file *yaml.Node) ([]*yaml.Node, error) {
	if file.Kind != yaml.ScalarNode { // its "|" was left out
		return []*yaml.Node{file}, nil
	}
	linesBefore := file.Line - 1
	if file.Style&yaml.LiteralStyle != 0 {
		linesBefore++
	}
	return s.parse([]byte(file.Value), linesBefore)
}

func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	if mapping.Kind != yaml.MappingNode {
		return nil
	}
	for nodes := range slices.Chunk(mapping.Content, 2) {
		if nodes[0].Value == key {
			return resolve(nodes[1])
		}
	}
	return nil
}
