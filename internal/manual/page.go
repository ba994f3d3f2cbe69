// Package manual parses the manual's Markdown pages, so that tests can check their links and run their commands.
// The product does not import it.
package manual

import (
	"fmt"
	"os"
	"strings"
	"unicode"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// Page is what the tests need of one Markdown file.
type Page struct {
	// Anchors are the fragments that link to its headings.
	Anchors []string
	// Links are the destinations of its links and images.
	Links []string
	// Blocks are its fenced code blocks, in order.
	Blocks []Block
}

// Block is a fenced code block.
type Block struct {
	// Section is the second-level heading that the block is under.
	Section  string
	Language string
	Text     string
}

// Read parses the page at path.
func Read(path string) (Page, error) {
	source, err := os.ReadFile(path)
	if err != nil {
		return Page{}, err
	}
	return Parse(source), nil
}

// Parse parses GitHub-flavoured Markdown.
func Parse(source []byte) Page {
	var page Page
	section, repeats := "", map[string]int{}
	root := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	visit(root, func(node ast.Node) {
		switch node := node.(type) {
		case *ast.Heading:
			title := plainText(node, source)
			if node.Level == 2 {
				section = title
			}
			base := anchorOf(title)
			anchor := base
			if repeats[base] > 0 {
				anchor = fmt.Sprint(base, "-", repeats[base])
			}
			repeats[base]++
			page.Anchors = append(page.Anchors, anchor)
		case *ast.Link:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.Image:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.FencedCodeBlock:
			page.Blocks = append(page.Blocks,
				Block{section, string(node.Language(source)), string(node.Lines().Value(source))})
		}
	})
	return page
}

// Code returns the text of a section's blocks in one language.
func (p Page) Code(section, language string) (texts []string) {
	for _, block := range p.Blocks {
		if block.Section == section && block.Language == language {
			texts = append(texts, block.Text)
		}
	}
	return texts
}

// visit calls f for a node and its descendants, in document order.
func visit(node ast.Node, f func(ast.Node)) {
	f(node)
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		visit(child, f)
	}
}

func plainText(node ast.Node, source []byte) string {
	var plain strings.Builder
	visit(node, func(node ast.Node) {
		if leaf, ok := node.(*ast.Text); ok {
			plain.Write(leaf.Value(source))
		}
	})
	return plain.String()
}

// anchorOf follows GitHub's rule: lower case, hyphens for spaces, and no other punctuation.
func anchorOf(title string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case unicode.IsLetter(r) || unicode.IsDigit(r) || r == '-' || r == '_':
			return unicode.ToLower(r)
		}
		return -1
	}, title)
}
