package install

import "path/filepath"

// Remote returns the directory of the libraries that stand in for the driver on a machine with no GPU.
func (t Tree) Remote() string { return t.lib("remote") }

// RemotePreload returns the libraries that stand in for the CUDA toolkit's on a machine with no GPU. They must be
// preloaded, because applications find NVIDIA's by an RPATH, which the loader prefers to any search path.
func (t Tree) RemotePreload() (libraries []string) {
	for _, name := range []string{
		"libcudart.so.12", "libcublas.so.12", "libcublasLt.so.12",
		"libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcudnn.so.9",
	} {
		libraries = append(libraries, filepath.Join(t.Remote(), name))
	}
	return libraries
}

// SimulatedToolkit returns the directory of the simulated cuBLAS and cuDNN.
func (t Tree) SimulatedToolkit() string { return filepath.Join(t.Simulator(), "toolkit") }

// WorkerSession returns the path of the binary that serves one of a worker's clients.
func (t Tree) WorkerSession() string { return t.lib("worker-session") }
