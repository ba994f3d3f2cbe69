// Package soak churns tenants of every kind while it injects faults, and then checks that nothing has leaked. A second
// soak does the same to swappable tenants.
//
// It needs root, runc, containerd and a static busybox, and installs Nomad with micromamba.
package soak
