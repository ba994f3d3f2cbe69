// Command check-conditions fails if a Go file hides an assignment or a call in the first clause of an if or a switch,
// where a reader expects only a test. Declaring a variable there is fine.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
)

func main() {
	files, failed := token.NewFileSet(), false
	for _, path := range os.Args[1:] {
		file, err := parser.ParseFile(files, path, nil, parser.ParseComments)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(2)
		}
		if ast.IsGenerated(file) {
			continue
		}
		for node := range ast.Preorder(file) {
			if clause := firstClause(node); clause != nil && !isDeclaration(clause) {
				fmt.Fprintf(os.Stderr, "%s: put this statement on a line of its own\n", files.Position(clause.Pos()))
				failed = true
			}
		}
	}
	if failed {
		os.Exit(1)
	}
}

func firstClause(node ast.Node) ast.Stmt {
	switch statement := node.(type) {
	case *ast.IfStmt:
		return statement.Init
	case *ast.SwitchStmt:
		return statement.Init
	case *ast.TypeSwitchStmt:
		return statement.Init
	}
	return nil
}

func isDeclaration(statement ast.Stmt) bool {
	assignment, ok := statement.(*ast.AssignStmt)
	return ok && assignment.Tok == token.DEFINE
}
