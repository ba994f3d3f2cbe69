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

// reported has the test and name of each change that an exception has allowed.
var reported sync.Map

func hasException(test, name string) bool {
	return slices.ContainsFunc(exceptions, func(e exception) bool {
		return e.test == test && e.name == name && e.reason != ""
	})
}

func unusedExceptions() []exception {
	return slices.DeleteFunc(slices.Clone(exceptions), func(e exception) bool {
		_, used := reported.Load([2]string{e.test, e.name})
		return used
	})
}
