package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/ocispec"
	"github.com/prorata-gpu/prorata/worker"
)

// withLibraryDirs puts the directories of --library-path first on the loader's path.
func withLibraryDirs(env, lists []string, tree install.Tree) ([]string, error) {
	clientLibraries, _ := os.Stat(tree.Remote())
	var dirs []string
	for _, dir := range filepath.SplitList(strings.Join(lists, ":")) {
		if dir == "" {
			continue
		}
		if _, err := os.ReadDir(dir); err != nil {
			return nil, fmt.Errorf("--library-path must name directories: %w", err)
		}
		if info, _ := os.Stat(dir); os.SameFile(info, clientLibraries) {
			return nil, fmt.Errorf("--library-path %s has prorata's libraries for clients; "+
				"give the directory of NVIDIA's cuBLAS and cuDNN", dir)
		}
		dirs = append(dirs, dir)
	}
	if len(dirs) == 0 {
		return env, nil
	}
	if rest, _ := ocispec.Lookup(env, ocispec.SearchVariable); rest != "" {
		dirs = append(dirs, rest)
	}
	return ocispec.Set(env, ocispec.SearchVariable, strings.Join(dirs, ":")), nil
}

// describeLibraries says which math libraries the worker can serve.
func describeLibraries(host worker.Host) string {
	var parts []string
	advice := ""
	for _, name := range []string{"cuBLAS", "cuDNN"} {
		if versions := host.Versions[name]; len(versions) > 0 {
			parts = append(parts, name+" "+strings.Join(versions, ", "))
		} else {
			parts = append(parts, "no "+name)
			advice = "; PyTorch needs both, so give their directories with --library-path"
		}
	}
	return "the worker has " + strings.Join(parts, " and ") + advice
}
