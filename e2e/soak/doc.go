// Package soak churns tenants of every kind while it injects faults, and then checks that nothing has leaked.
//
// It needs root, runc, containerd and a static busybox, and installs Nomad with micromamba.
package soak
