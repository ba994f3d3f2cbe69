// Package nomad tests the device plugin and the hypervisor with real Nomad agents, under the exec and raw_exec
// drivers.
//
// It needs root, and installs Nomad with micromamba.
package nomad
