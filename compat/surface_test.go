//go:build compat

package compat

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// surface is what a build shows its users: names, each with a description such as a type, a default or a value.
type surface map[string]string

// breaks describes, by name, what a later surface has removed or changed. Additions are no breaks.
func (s surface) breaks(later surface) map[string]string {
	found := map[string]string{}
	for name, was := range s {
		now, kept := later[name]
		if !kept {
			found[name] = fmt.Sprintf("removed (was %s)", was)
		} else if now != was {
			found[name] = fmt.Sprintf("changed from %s to %s", was, now)
		}
	}
	return found
}

// assertKept fails for each part of a released surface that the current one has removed or changed.
func assertKept(t *testing.T, released, current surface) {
	t.Helper()
	if len(released) == 0 {
		t.Fatal("found nothing in the release to compare with")
	}
	t.Logf("compared %d names", len(released))
	reportBreaks(t, released.breaks(current))
}

// assertEventuallyKept is assertKept for a daemon, which shows some values only after a sample or two.
func assertEventuallyKept(t *testing.T, released surface, observe func() surface) {
	t.Helper()
	seen := surface{}
	_ = testbed.Await(t.Context(), settleTimeout, func() error { // assertKept reports what is left
		maps.Copy(seen, observe())
		for name := range released.breaks(seen) {
			if !hasException(t.Name(), name) {
				return errors.New(name)
			}
		}
		return nil
	})
	assertKept(t, released, seen)
}

// reportBreaks fails for each break that has no exception.
func reportBreaks(t *testing.T, breaks map[string]string) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(breaks)) {
		if hasException(t.Name(), name) {
			reported.Store([2]string{t.Name(), name}, true)
		} else {
			t.Errorf("%q: %s", name, breaks[name])
		}
	}
}

// addJSONKeys adds the path and kind of every value in decoded JSON. The elements of an array share one path,
// as do the members of an object whose keys are numbers, such as pids.
func (s surface) addJSONKeys(path string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		s[path] = "object"
		for key, member := range value {
			if strings.Trim(key, "0123456789") == "" {
				key = "*"
			}
			s.addJSONKeys(path+"."+key, member)
		}
	case []any:
		s[path] = "array"
		for _, element := range value {
			s.addJSONKeys(path+"[]", element)
		}
	default:
		s[path] = fmt.Sprintf("%T", value)
	}
}

// addJSONValues adds the path and value of every scalar in decoded JSON, except under the skipped keys.
// An element of an array is named by its id, or else by its index.
func (s surface) addJSONValues(path string, value any, skipped ...string) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, member := range value {
			if !slices.Contains(skipped, key) {
				s.addJSONValues(path+"."+key, member, skipped...)
			}
		}
	case []any:
		for i, element := range value {
			object, _ := element.(map[string]any)
			name, named := object["id"].(string)
			if !named {
				name = strconv.Itoa(i)
			}
			s.addJSONValues(path+"["+name+"]", element, skipped...)
		}
	case string:
		s[path] = strconv.Quote(value)
	default:
		s[path] = fmt.Sprint(value)
	}
}

// jsonValues returns the surface of a JSON document's values.
func jsonValues(t *testing.T, name string, data []byte, skipped ...string) surface {
	t.Helper()
	values := surface{}
	values.addJSONValues(name, decode[any](t, data), skipped...)
	return values
}
