package operator

import (
	"maps"
	"slices"
	"sync"
)

// warnings has the faults that limit a running operator, for /readyz. That needs no token, so no warning may name a
// job or a namespace. The zero value is ready for use.
type warnings struct {
	mu        sync.Mutex
	bySubject map[string]string
}

// set replaces the warning about a subject, or removes it if text is empty. It reports whether that is a change.
func (w *warnings) set(subject, text string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.bySubject[subject] == text {
		return false
	}
	if w.bySubject == nil {
		w.bySubject = map[string]string{}
	}
	w.bySubject[subject] = text
	return true
}

func (w *warnings) list() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Values(w.bySubject)), func(text string) bool { return text == "" })
}
