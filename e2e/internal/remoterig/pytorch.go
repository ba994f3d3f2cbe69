package remoterig

import (
	"path/filepath"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/need"
)

// PyTorchCase returns the command line of a case in testdata/frameworks/cases.py.
func PyTorchCase(t testing.TB, args ...string) []string {
	t.Helper()
	python := filepath.Join(need.Frameworks(t), "bin/python")
	// The cases use gpu-check's models. One thread each keeps them from spinning on a small machine.
	return append([]string{
		"env", "PYTHONPATH=../../tools/gpu-check/python", "OMP_NUM_THREADS=1",
		python, "-B", "-u", "../testdata/frameworks/cases.py",
	}, args...)
}
