package logging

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
	// At most maxLinesPerPeriod similar lines are written in each ratePeriod.
	ratePeriod        = time.Hour
	maxLinesPerPeriod = 100
	// Once maxKeys are tracked, all further lines from one call site count as similar, which bounds the memory used.
	maxKeys = 256
)

// RateLimitHandler limits similar log lines, such as those for the grants of a job that is in a crash loop. It is a
// fixed-window rate limiter: it passes on the first 100 similar lines in each hour, and then one line that counts the
// rest. Lines are similar if they differ only in words that have a digit, as IDs, pids and amounts do.
type RateLimitHandler struct {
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

// window counts the similar lines of one period.
type window struct {
	start time.Time
	end   *time.Timer
	count int
	// last is the latest line that was dropped, and next is the handler that it was for.
	last slog.Record
	next slog.Handler
}

// NewRateLimitHandler returns a handler that writes to next. The caller must Close it.
func NewRateLimitHandler(next slog.Handler) *RateLimitHandler {
	return &RateLimitHandler{next, &rateLimiter{windows: map[lineKey]*window{}}}
}

// Enabled implements [slog.Handler].
func (h *RateLimitHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

// WithAttrs implements [slog.Handler].
func (h *RateLimitHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &RateLimitHandler{h.next.WithAttrs(attrs), h.rateLimiter}
}

// WithGroup implements [slog.Handler].
func (h *RateLimitHandler) WithGroup(name string) slog.Handler {
	return &RateLimitHandler{h.next.WithGroup(name), h.rateLimiter}
}

// Handle implements [slog.Handler].
func (h *RateLimitHandler) Handle(ctx context.Context, record slog.Record) error {
	k := keyOf(record)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return h.next.Handle(ctx, record)
	}
	w := h.windowOf(k)
	w.count++
	if w.count > maxLinesPerPeriod {
		w.last = record.Clone()
		w.next = h.next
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

// windowOf returns the current window for a key, and opens one if needed. It and flush are called with l.mu held.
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
	delete(l.windows, k)
	if w == nil || w.count <= maxLinesPerPeriod {
		return
	}
	summary := w.last
	summary.Time = time.Now()
	summary.Message = fmt.Sprintf("suppressed %d similar line(s); the last was: %s",
		w.count-maxLinesPerPeriod, w.last.Message)
	summary.Add("at", w.last.Time)
	_ = w.next.Handle(context.Background(), summary) // a failure to log cannot be reported, as in slog.Logger
}

// Close logs the counts of the lines that have been dropped so far. Later lines are not rate-limited.
func (h *RateLimitHandler) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for k, w := range h.windows {
		w.end.Stop()
		h.flush(k)
	}
}
