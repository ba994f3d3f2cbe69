// Package logrepeat keeps a daemon's log from growing with the pace of what it logs, such as the grants
// of a job that crashes over and over.
package logrepeat

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
)

const (
	// Of like lines, maxLinesPerPeriod are written in a period.
	ratePeriod        = time.Hour
	maxLinesPerPeriod = 100
	// Past maxKeys, all that comes from one place in the code is alike.
	maxKeys = 256
)

// Handler passes on the first of like lines in each hour, and then one line that counts the rest.
// Lines are alike if they differ only in words that have a digit, as IDs, pids and amounts do.
type Handler struct {
	next slog.Handler
	*rateLimiter
}

// rateLimiter is shared by a handler and those that are derived from it.
type rateLimiter struct {
	mu      sync.Mutex
	windows map[lineKey]*window
	closed  bool
}

type lineKey struct {
	pc    uintptr
	words string
}

// window is the lines of one kind in one period.
type window struct {
	start time.Time
	end   *time.Timer
	count int
	// last is the latest line that was left out, and next the handler that it was for.
	last slog.Record
	next slog.Handler
}

// New returns a handler in front of another. The caller must Close it.
func New(next slog.Handler) *Handler {
	return &Handler{next, &rateLimiter{windows: map[lineKey]*window{}}}
}

// Enabled implements [slog.Handler].
func (h *Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

// WithAttrs implements [slog.Handler].
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &Handler{h.next.WithAttrs(attrs), h.rateLimiter}
}

// WithGroup implements [slog.Handler].
func (h *Handler) WithGroup(name string) slog.Handler {
	return &Handler{h.next.WithGroup(name), h.rateLimiter}
}

// Handle implements [slog.Handler].
func (h *Handler) Handle(ctx context.Context, record slog.Record) error {
	k := keyOf(record)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return h.next.Handle(ctx, record)
	}
	w := h.windowOf(k)
	if w.count++; w.count > maxLinesPerPeriod {
		w.last, w.next = record.Clone(), h.next
		return nil
	} else if w.count == maxLinesPerPeriod {
		record = record.Clone()
		record.Add("more_left_out_until", w.start.Add(ratePeriod))
	}
	return h.next.Handle(ctx, record)
}

func keyOf(record slog.Record) lineKey {
	words := strings.Fields(record.Message)
	record.Attrs(func(attr slog.Attr) bool {
		words = append(words, strings.Fields(attr.Value.String())...)
		return true
	})
	words = slices.DeleteFunc(words, func(word string) bool { return strings.ContainsFunc(word, unicode.IsDigit) })
	return lineKey{record.PC, strings.Join(words, " ")}
}

// windowOf and finish are called with t.mu held.
func (l *rateLimiter) windowOf(k lineKey) *window {
	if l.windows[k] == nil && len(l.windows) >= maxKeys {
		k.words = ""
	}
	if l.windows[k] == nil {
		l.windows[k] = &window{start: time.Now(), end: time.AfterFunc(ratePeriod, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.flush(k)
		})}
	}
	return l.windows[k]
}

func (l *rateLimiter) flush(k lineKey) {
	w := l.windows[k]
	if delete(l.windows, k); w == nil || w.count <= maxLinesPerPeriod {
		return
	}
	summary := w.last
	summary.Time, summary.Message = time.Now(), fmt.Sprintf("left out %d like line(s), of which the last was: %s", w.count-maxLinesPerPeriod, w.last.Message)
	summary.Add("at", w.last.Time)
	_ = w.next.Handle(context.Background(), summary) // as a logger does, having nowhere to say so
}

// Close counts the lines that have been left out so far. Any later ones are all written.
func (h *Handler) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for k, w := range h.windows {
		w.end.Stop()
		h.flush(k)
	}
}
