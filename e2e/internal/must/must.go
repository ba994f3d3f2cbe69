package must

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// AwaitText waits until something shows all the wanted parts, and returns what it shows.
func AwaitText(t testing.TB, read func() string, wanted ...string) (text string) {
	t.Helper()
	Eventually(t, func() error {
		text = read()
		for _, want := range wanted {
			if !strings.Contains(text, want) {
				return fmt.Errorf("%q is not in:\n%s", want, text)
			}
		}
		return nil
	})
	return text
}

// NoError fails the test on an error.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ErrorIs fails the test unless err matches target.
func ErrorIs(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("the error is %v, want %v", err, target)
	}
}

// Equal fails the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// Contain fails the test unless text has all the wanted parts.
func Contain(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("%q is not in:\n%s", want, text)
		}
	}
}

// Eventually calls check until it returns nil. Its timeout is far longer than anything should take.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	if err := testbed.Await(t.Context(), 90*time.Second, check); err != nil {
		t.Fatal(err)
	}
}
