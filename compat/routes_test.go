//go:build compat

package compat

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	routePattern = regexp.MustCompile(`^(?:[A-Z]+ )?(/[\w/{}.-]*)(?:\?.*)?$`)
	pathWildcard = regexp.MustCompile(`\{\w+\}`)
)

// routeCandidates returns every string in a build's source that looks like a URL's path or a ServeMux pattern.
// Most are files' paths. Only a daemon's answer tells which are its routes.
func routeCandidates(t *testing.T, b build) []string {
	paths := map[string]bool{"/": true}
	for _, pkg := range b.packages(t) {
		for expression := range pkg.TypesInfo.Types {
			match := routePattern.FindStringSubmatch(stringValue(pkg.TypesInfo, expression))
			if match != nil {
				paths[pathWildcard.ReplaceAllString(match[1], "x")] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(paths))
}

// stringValue evaluates a concatenation of strings, with "x" for each operand that is not constant.
func stringValue(info *types.Info, expression ast.Expr) string {
	value := info.Types[expression].Value
	if value != nil && value.Kind() == constant.String {
		return constant.StringVal(value)
	}
	sum, isBinary := expression.(*ast.BinaryExpr)
	if isBinary && sum.Op == token.ADD {
		return stringValue(info, sum.X) + stringValue(info, sum.Y)
	}
	return "x"
}

// routes sends each path, by each method and with no body, to each listener. It lists those that are served,
// with the status of their answers.
func routes(t *testing.T, d *deployment, paths []string) surface {
	// The operator passes all but its own paths on to Nomad.
	var operatorPaths []string
	for _, path := range paths {
		operatorPaths = append(operatorPaths, "/prorata"+path)
		if strings.HasPrefix(path, "/v1/prorata/") {
			operatorPaths = append(operatorPaths, path)
		}
	}
	s := surface{}
	s.addRoutes(t, "control socket", httpClient("unix", d.Socket()), paths)
	s.addRoutes(t, "hypervisor metrics", httpClient("tcp", d.metrics), paths)
	s.addRoutes(t, "worker socket", httpClient("unix", filepath.Join(d.workerDir(), "worker.sock")), paths)
	s.addRoutes(t, "operator API", httpClient("tcp", d.operator.api), operatorPaths)
	s.addRoutes(t, "operator probes", httpClient("tcp", d.operator.probes), paths)
	s.addRoutes(t, "operator metrics", httpClient("tcp", d.operator.metrics), paths)
	return s
}

func (s surface) addRoutes(t *testing.T, listener string, client *http.Client, paths []string) {
	known := len(s)
	for _, path := range paths {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
			status, body, err := send(client, method, path)
			check(t, err)
			unknownPath := status == http.StatusNotFound && string(body) == "404 page not found\n"
			redirected := status/100 == 3
			if !unknownPath && !redirected && status != http.StatusMethodNotAllowed {
				s[listener+" "+method+" "+path] = "status " + strconv.Itoa(status)
			}
		}
	}
	if len(s) == known {
		t.Errorf("the %s has no routes", listener)
	}
}
