// Package operator tests the operator in front of real Nomad clusters, and the dashboards.
//
// It needs root, and installs Nomad with micromamba. The dashboard tests need Chromium and tmux.
package operator
