// Package filewatch reloads a daemon's tokens and certificates when their files change.
package filewatch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

const (
	// Period is the polling interval. Files are compared by content and not watched, so it does not matter whether they
	// are rewritten, replaced by a rename, or reached through a symbolic link that changes.
	Period = 2 * time.Second

	maxFileBytes = 1 << 20
)

var errEmptyPipe = errors.New("the pipe is empty: nothing was written to it, or it has already been read; " +
	"use a regular file")

// Value is the last valid value that was parsed from some files. It is safe for concurrent use.
type Value[T any] struct {
	description string
	paths       []string
	parse       func(texts [][]byte) (T, error)
	current     atomic.Pointer[T]

	mu         sync.Mutex
	texts      [][]byte
	validators []func(context.Context, T) error
}

// Fixed returns a value that has no files, and so never changes.
func Fixed[T any](value T) *Value[T] {
	v := &Value[T]{}
	v.current.Store(&value)
	return v
}

// Files reads a value for the first time. parse gets the content of each path. description names the value in messages,
// as in "the token".
func Files[T any](description string, parse func(texts [][]byte) (T, error), paths ...string) (*Value[T], error) {
	v := &Value[T]{description: description, paths: paths, parse: parse}
	if _, err := v.Reload(context.Background()); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", v, err)
	}
	return v, nil
}

// Require adds a validator that each new value must pass. A rejected value is tried again at each reload.
func (v *Value[T]) Require(validate func(context.Context, T) error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.validators = append(v.validators, validate)
}

// Get returns the last good value.
func (v *Value[T]) Get() T { return *v.current.Load() }

// String names the value and its files, and never shows what they hold.
func (v *Value[T]) String() string { return v.description + " in " + strings.Join(v.paths, " and ") }

// Reload reads and parses the files again. After an error the value is unchanged.
func (v *Value[T]) Reload(ctx context.Context) (changed bool, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	loaded := v.current.Load() != nil
	texts := make([][]byte, len(v.paths))
	for i, path := range v.paths {
		// A pipe, such as a shell's <(...), can be read only once, and a second read might block forever.
		if info, err := os.Stat(path); loaded && err == nil && !info.Mode().IsRegular() && !info.IsDir() {
			texts[i] = v.texts[i]
			continue
		}
		texts[i], err = textfile.Read(path, maxFileBytes)
		if err != nil {
			return false, err
		}
		if len(texts[i]) == 0 && textfile.IsPipe(path) {
			return false, errEmptyPipe
		}
	}
	if loaded && slices.EqualFunc(texts, v.texts, bytes.Equal) {
		return false, nil
	}
	next, err := v.parse(texts)
	for _, validate := range v.validators {
		if err == nil {
			err = validate(ctx, next)
		}
	}
	if err != nil {
		return false, err
	}
	v.texts = texts
	v.current.Store(&next)
	return true, nil
}

// Source is a [Value] of any type.
type Source interface {
	fmt.Stringer
	Reload(context.Context) (changed bool, err error)
}

// Logger is the part that slog and hclog have in common.
type Logger interface {
	Info(message string, args ...any)
	Error(message string, args ...any)
}

// Follow reloads the sources each [Period], until stop is called. A failure is logged once. A signal on recheck, which
// may be nil, causes an immediate reload, and logs any persistent failures again.
func Follow(ctx context.Context, log Logger, recheck <-chan os.Signal, sources ...Source) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var task sync.WaitGroup
	task.Go(func() { follow(ctx, log, recheck, sources) })
	return func() {
		cancel()
		task.Wait()
	}
}

func follow(ctx context.Context, log Logger, recheck <-chan os.Signal, sources []Source) {
	ticker := time.NewTicker(Period)
	defer ticker.Stop()
	failures := make([]condition.Condition, len(sources))
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-recheck:
			clear(failures)
		}
		for i, source := range sources {
			changed, err := source.Reload(ctx)
			if changed {
				log.Info("reloaded " + source.String())
			}
			if ctx.Err() == nil {
				failures[i].Report(err, log.Error, "cannot reload "+source.String()+"; keeping the previous version")
			}
		}
	}
}
