package yamlfile

import (
	"errors"
	"fmt"

	"go.yaml.in/yaml/v4"
)

const (
	// MaxBytes is the size of the largest file that is read.
	MaxBytes = 1 << 20

	// A file's size does not bound its content once aliases are expanded, so these do.
	maxValues        = 200_000
	maxExpandedBytes = 4 * MaxBytes
	maxDepth         = 64

	// maxValueBytes is the longest setting, which is Linux's longest path.
	maxValueBytes = 4096
	// maxProblems is how many errors are reported for one file.
	maxProblems = 10
)

// budget counts a file's content with its aliases expanded. Every later pass walks no more than this.
type budget struct {
	values, bytes int
}

// charge adds a node and all below it. With an error it returns the node that passed a limit.
func (b *budget) charge(node *yaml.Node, depth int) (*yaml.Node, error) {
	target := resolve(node)
	b.values++
	b.bytes += len(target.Value)
	switch {
	case b.values > maxValues:
		return node, fmt.Errorf("the file holds more than %d values, counting those behind aliases", maxValues)
	case b.bytes > maxExpandedBytes:
		return node, fmt.Errorf("the file holds more than %d MiB, counting the text behind aliases", maxExpandedBytes>>20)
	case depth > maxDepth:
		return node, fmt.Errorf("values are nested more than %d deep, or an alias refers to itself", maxDepth)
	}
	for _, child := range target.Content {
		if at, err := b.charge(child, depth+1); err != nil {
			return at, err
		}
	}
	return nil, nil
}

// problems collects the first errors of a file.
type problems []error

func (p *problems) add(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		*p = append(*p, joined.Unwrap()...)
	} else if err != nil {
		*p = append(*p, err)
	}
}

func (p problems) full() bool { return len(p) >= maxProblems }

func (p problems) err() error { return errors.Join(p[:min(len(p), maxProblems)]...) }
