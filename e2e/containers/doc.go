// Package containers tests the shim, the runc wrapper and the OCI hook under real container engines, with and without
// Nomad.
//
// It needs root, Linux 6.11, a static busybox, runc, crun, containerd, podman, Docker and mmdebstrap. It builds
// containerd 2 and NVIDIA's container runtime with Go, and installs Nomad with micromamba.
package containers
