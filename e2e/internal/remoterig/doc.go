// Package remoterig runs workers and their clients, in one network namespace or across two.
package remoterig
