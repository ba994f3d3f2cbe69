// Package host tests the hypervisor and the prorata command on one host with simulated devices, without Nomad or a
// container engine.
//
// Most tests need only the build. Some need root, Prometheus, tmux with zsh and fish, util-linux, or the arm64
// cross-compiler with qemu-user.
package host
