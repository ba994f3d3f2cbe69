// Package bench holds the benchmarks that `make bench` runs. It has no tests.
//
// It needs root, a C compiler, iproute2, runc, containerd and a static busybox. It builds containerd 2 and NVIDIA's
// container runtime with Go, and installs Nomad with micromamba.
package bench
