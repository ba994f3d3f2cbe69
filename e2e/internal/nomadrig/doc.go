// Package nomadrig adds a real Nomad agent to a simulated host.
package nomadrig
