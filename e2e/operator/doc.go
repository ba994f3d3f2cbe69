// Package operator tests the operator in front of real Nomad clusters.
//
// It needs root, and installs Nomad with micromamba.
package operator
