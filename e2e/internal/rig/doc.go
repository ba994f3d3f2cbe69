// Package rig runs a hypervisor on simulated devices, and tenants under it. The other rigs build on its [Host].
//
// All rigs name the repository's files relative to a test package's directory, e2e/NAME.
package rig
