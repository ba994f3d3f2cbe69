// Package install tests what is shipped: `make install`, the packages, the systemd unit, the demo and the gpu-check
// bundle.
//
// It needs root, make, git, dpkg, rpm, systemd, runc and a static busybox. It builds nfpm with Go, and installs Nomad
// and glibc 2.17 with micromamba.
package install
