package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	// MaxBytes is the size of the largest file that is read.
	MaxBytes = 1 << 20

	// A file's size does not bound its content once aliases are expanded (the "billion laughs" attack), so these do.
	maxValues        = 200_000
	maxExpandedBytes = 4 * MaxBytes
	maxDepth         = 64

	// The parser queues every token of a flow collection, and builds a whole document, before anything
	// can be counted. These keep that to about 200 MB, and leave room for 1 MiB of JSON.
	maxCommas     = 100_000
	maxIndicators = 165_000

	// maxValueBytes is the longest setting, which is Linux's longest path.
	maxValueBytes = 4096
	// maxErrors is how many errors are reported for one file.
	maxErrors = 10
)

// tagDirective matches at the start of a line, by all of YAML 1.1's line breaks.
var tagDirective = regexp.MustCompile(`(?m)(^|[\x{85}\x{2028}\x{2029}])%TAG\s`)

// checkBeforeParsing rejects a text on which the parser itself would spend too much time or memory.
func checkBeforeParsing(text []byte) (line int, err error) {
	lineAt := func(offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }
	// The parser copies a directive's prefix into every tag that uses it.
	if bytes.Contains(text, []byte("%TAG")) {
		if at := tagDirective.FindIndex(text); at != nil {
			return lineAt(at[0]), errors.New("the %TAG directive is not supported; remove it")
		}
	}
	commas := 0
	indicators := 0
	previous := byte('\n')
	for offset, c := range text {
		// The parser refuses these too, but names no line.
		if c < ' ' && c != '\t' && c != '\n' && c != '\r' || c == 0x7f {
			return lineAt(offset), fmt.Errorf("the line has the control character %U; remove it", c)
		}
		if c == ',' {
			commas++
		}
		if isIndicator(previous, c) {
			indicators++
		}
		previous = c
		if commas > maxCommas || indicators > maxIndicators {
			return lineAt(offset), fmt.Errorf(
				"the file holds more than the limit of %d commas, or of %d punctuation marks", maxCommas, maxIndicators)
		}
	}
	return 0, nil
}

// isIndicator reports whether a byte may start a token that no earlier indicator has accounted for.
func isIndicator(previous, c byte) bool {
	switch c {
	case ',', ':', '?', '[', ']', '{', '}', '&', '!':
		return true
	case '"', '\'', '#':
		return strings.IndexByte(" \t\n\"'", previous) >= 0
	case ' ', '\t', '\n':
		return previous == '-'
	}
	return false
}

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
		return node, fmt.Errorf("the file holds more than %d MiB, counting the text behind aliases",
			maxExpandedBytes>>20)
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

// errorList collects the first errors of a file.
type errorList []error

func (p *errorList) add(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		*p = append(*p, joined.Unwrap()...)
	} else if err != nil {
		*p = append(*p, err)
	}
}

func (p errorList) full() bool { return len(p) >= maxErrors }

func (p errorList) err() error { return errors.Join(p[:min(len(p), maxErrors)]...) }
