package ocispec

import (
	"maps"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/device"
)

// The dynamic loader's variables, which Nomad's plugin sets for tasks that share the host's file system.
const (
	PreloadVariable = "LD_PRELOAD"
	SearchVariable  = "LD_LIBRARY_PATH"
)

// applyEnv does not set LD_PRELOAD. glibc reads /etc/ld.so.preload instead, and musl must not load the stub, which
// could not limit the process but would make the devices visible to it.
func applyEnv(env []string, edits device.Edits) []string {
	env = slices.Clone(env)
	for _, name := range edits.Unset {
		env = Unset(env, name)
	}
	for _, variables := range []map[string]string{edits.Env, edits.RuntimeEnv} {
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			env = Set(env, name, variables[name])
		}
	}
	env = editList(env, PreloadVariable, edits.Preload, nil)
	// If the job does not set the variable, Nomad leaves the plugin's ${LD_LIBRARY_PATH} reference unexpanded.
	drop := append([]string{"${" + SearchVariable + "}"}, edits.LibraryDirs...)
	return editList(env, SearchVariable, drop, edits.LibraryPath)
}

// editList leaves a list exactly as it is unless there is something to drop or to add.
func editList(env []string, name string, drop, add []string) []string {
	var old []string
	if value, _ := Lookup(env, name); value != "" {
		old = strings.Split(value, ":")
	}
	list := slices.DeleteFunc(slices.Clone(old), func(item string) bool { return slices.Contains(drop, item) })
	for _, item := range add {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	switch {
	case slices.Equal(list, old):
		return env
	case len(list) == 0:
		return Unset(env, name)
	default:
		return Set(env, name, strings.Join(list, ":"))
	}
}

// Lookup returns a variable's last value, which is the one that a runtime gives the process.
func Lookup(env []string, name string) (string, bool) {
	for _, entry := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

// Unset removes every entry for a variable.
func Unset(env []string, name string) []string {
	return slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
}

// Set leaves one entry for a variable.
func Set(env []string, name, value string) []string {
	return append(Unset(env, name), name+"="+value)
}

// ApplyEnvDiff applies the difference between the environments from and to to env, as a three-way merge. A variable for
// which env has a value of its own is left unchanged.
func ApplyEnvDiff(env, from, to []string) []string {
	env = slices.Clone(env)
	for _, entry := range slices.Concat(from, to) {
		name, _, _ := strings.Cut(entry, "=")
		own, has := Lookup(env, name)
		before, had := Lookup(from, name)
		after, kept := Lookup(to, name)
		switch {
		case had == kept && before == after, has && (!had || own != before):
		case kept:
			env = Set(env, name, after)
		default:
			env = Unset(env, name)
		}
	}
	return env
}
