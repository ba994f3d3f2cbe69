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
	// Of like lines, mostLines are written in a period.
	period    = time.Hour
	mostLines = 100
	// Past mostKinds, all that comes from one place in the code is alike.
	mostKinds = 256
)

// Handler passes on the first of like lines in each hour, and then one line that counts the rest.
// Lines are alike if they differ only in words that have a digit, as IDs, pids and amounts do.
type Handler struct {
	next slog.Handler
	*tally
}

// tally is shared by a handler and those that are derived from it.
type tally struct {
	mu     sync.Mutex
	runs   map[kind]*run
	closed bool
}

type kind struct {
	place uintptr
	words string
}

// run is the lines of one kind in one period.
type run struct {
	began time.Time
	end   *time.Timer
	count int
	// last is the latest line that was left out, and next the handler that it was for.
	last slog.Record
	next slog.Handler
}

// New returns a handler in front of another. The caller must Close it.
func New(next slog.Handler) *Handler {
	return &Handler{next, &tally{runs: map[kind]*run{}}}
}

// Enabled implements [slog.Handler].
func (h *Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

// WithAttrs implements [slog.Handler].
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &Handler{h.next.WithAttrs(attrs), h.tally}
}

// WithGroup implements [slog.Handler].
func (h *Handler) WithGroup(name string) slog.Handler {
	return &Handler{h.next.WithGroup(name), h.tally}
}

// Handle implements [slog.Handler].
func (h *Handler) Handle(ctx context.Context, record slog.Record) error {
	k := kindOf(record)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return h.next.Handle(ctx, record)
	}
	r := h.runOf(k)
	if r.count++; r.count > mostLines {
		r.last, r.next = record.Clone(), h.next
		return nil
	} else if r.count == mostLines {
		record = record.Clone()
		record.Add("more_left_out_until", r.began.Add(period))
	}
	return h.next.Handle(ctx, record)
}

func kindOf(record slog.Record) kind {
	words := strings.Fields(record.Message)
	record.Attrs(func(attr slog.Attr) bool {
		words = append(words, strings.Fields(attr.Value.String())...)
		return true
	})
	words = slices.DeleteFunc(words, func(word string) bool { return strings.ContainsFunc(word, unicode.IsDigit) })
	return kind{record.PC, strings.Join(words, " ")}
}

// runOf and finish are called with t.mu held.
func (t *tally) runOf(k kind) *run {
	if t.runs[k] == nil && len(t.runs) >= mostKinds {
		k.words = ""
	}
	if t.runs[k] == nil {
		t.runs[k] = &run{began: time.Now(), end: time.AfterFunc(period, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.finish(k)
		})}
	}
	return t.runs[k]
}

func (t *tally) finish(k kind) {
	r := t.runs[k]
	if delete(t.runs, k); r == nil || r.count <= mostLines {
		return
	}
	summary := r.last
	summary.Time, summary.Message = time.Now(), fmt.Sprintf("left out %d like line(s), of which the last was: %s", r.count-mostLines, r.last.Message)
	summary.Add("at", r.last.Time)
	_ = r.next.Handle(context.Background(), summary) // as a logger does, having nowhere to say so
}

// Close counts the lines that have been left out so far. Any later ones are all written.
func (h *Handler) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for k, r := range h.runs {
		r.end.Stop()
		h.finish(k)
	}
}
