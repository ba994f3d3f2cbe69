package jobfile

import (
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// maxNesting bounds the stack of the HCL parser, which is recursive.
const maxNesting = 1000

// valueSyntax is how a variable's value is written in --var and in the environment.
type valueSyntax int

const (
	// literalSyntax is for strings, numbers, and variables with neither a type nor a default.
	literalSyntax valueSyntax = iota
	expressionSyntax
	// unknownSyntax is for a variable whose type is that of a function's result, which only Nomad can compute.
	unknownSyntax
)

func (s valueSyntax) isExpression(text string) bool {
	if s == unknownSyntax {
		return strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{")
	}
	return s == expressionSyntax
}

// declarations returns the variables of a job's variable and variables blocks.
func declarations(path string, job []byte) (map[string]valueSyntax, error) {
	if err := checkNesting(path, job); err != nil {
		return nil, err
	}
	file, diagnostics := hclsyntax.ParseConfig(job, path, hcl.InitialPos)
	if diagnostics.HasErrors() {
		return nil, diagnostics
	}
	declared := map[string]valueSyntax{}
	for _, block := range file.Body.(*hclsyntax.Body).Blocks {
		switch {
		case block.Type == "variable" && len(block.Labels) == 1:
			declared[block.Labels[0]] = syntaxOfBlock(block.Body.Attributes)
		case block.Type == "variables":
			for name, attribute := range block.Body.Attributes {
				declared[name] = syntaxOfDefault(attribute.Expr)
			}
		}
	}
	return declared, nil
}

func syntaxOfBlock(attributes hclsyntax.Attributes) valueSyntax {
	if constraint := attributes["type"]; constraint != nil {
		if keyword := hcl.ExprAsKeyword(constraint.Expr); keyword == "string" || keyword == "number" {
			return literalSyntax
		}
		return expressionSyntax
	}
	if fallback := attributes["default"]; fallback != nil {
		return syntaxOfDefault(fallback.Expr)
	}
	return literalSyntax
}

func syntaxOfDefault(expression hcl.Expression) valueSyntax {
	value, diagnostics := expression.Value(nil)
	switch {
	case diagnostics.HasErrors():
		return unknownSyntax
	case value.Type() == cty.String || value.Type() == cty.Number:
		return literalSyntax
	}
	return expressionSyntax
}

// checkNesting counts open brackets and runs of unary operators. It leaves syntax errors to the parser.
func checkNesting(path string, text []byte) error {
	tokens, _ := hclsyntax.LexConfig(text, path, hcl.InitialPos)
	brackets, operators := 0, 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen,
			hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			brackets++
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			brackets = max(brackets-1, 0)
		case hclsyntax.TokenBang, hclsyntax.TokenMinus:
			operators++
		default:
			operators = 0
		}
		if brackets+operators > maxNesting {
			return fmt.Errorf("%s:%d: the nesting exceeds the limit of %d levels",
				path, token.Range.Start.Line, maxNesting)
		}
	}
	return nil
}
