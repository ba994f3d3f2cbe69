//go:build compat

package compat

import (
	"slices"
	"sync"
)

// exception allows one change that a test reports, and that breaks no user's program.
type exception struct {
	// test and name are as the failure gives them. The test's name has the release in it.
	test, name string
	reason     string
}

// exceptions must all match a change: a full run fails for one that does not.
var exceptions = []exception{}

var usedExceptions sync.Map

// useException reports whether a change has an exception, and marks that as used.
func useException(test, name string) bool {
	for _, e := range exceptions {
		if e.test == test && e.name == name && e.reason != "" {
			usedExceptions.Store(e, true)
			return true
		}
	}
	return false
}

func unusedExceptions() []exception {
	return slices.DeleteFunc(slices.Clone(exceptions), func(e exception) bool {
		_, used := usedExceptions.Load(e)
		return used
	})
}
