// Package frameworks runs unmodified PyTorch and llama.cpp on the simulator: through a worker, and under a local grant
// with our CUDA runtime in place of NVIDIA's.
//
// It installs both with micromamba, which takes 10 GB. So its tests have the build tag "frameworks", and only
// `make test-frameworks` runs them.
//
// The simulator runs none of their kernels. Copies and matrix products give real results, and nothing else does.
package frameworks
