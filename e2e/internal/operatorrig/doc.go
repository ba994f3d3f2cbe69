// Package operatorrig runs Nomad clusters of several nodes, and operators in front of them.
package operatorrig
