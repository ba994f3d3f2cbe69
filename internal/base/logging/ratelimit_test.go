package logging

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func newTestHandler(t *testing.T) (handler *RateLimitHandler, expect func(part string, count int)) {
	var text strings.Builder
	handler = NewRateLimitHandler(slog.NewTextHandler(&text, nil))
	return handler, func(part string, count int) {
		t.Helper()
		handler.mu.Lock()
		defer handler.mu.Unlock()
		if got := strings.Count(text.String(), part); got != count {
			t.Fatalf("%q is %d times in the log, want %d:\n%s", part, got, count, &text)
		}
	}
}

func TestSimilarLinesAreRateLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler, expect := newTestHandler(t)
		log := slog.New(handler).With("host", "a")
		end := func(id int, reason string) {
			log.Warn("ended", "grant", fmt.Sprint("f", id), "reason", reason)
		}
		for id := range 1000 {
			end(id, "it crashed")
		}
		end(1000, "it was released")
		expect("it crashed", 100)
		expect(`grant=f99 reason="it crashed" more_left_out_until=`, 1)
		expect("it was released", 1)

		time.Sleep(ratePeriod)
		synctest.Wait()
		expect(`level=WARN msg="suppressed 900 similar line(s); the last was: ended" host=a grant=f999`, 1)
		for id := range 103 {
			end(id, "it crashed")
		}
		handler.Close()
		expect("suppressed 3 similar", 1)
		expect("\n", 203)
	})
}

func TestLinesThatAllDifferAreBoundedToo(t *testing.T) {
	handler, expect := newTestHandler(t)
	for length := range 1000 {
		slog.New(handler).Info(strings.Repeat("a", length+1))
	}
	handler.Close()
	expect("\n", maxKeys+maxLinesPerPeriod+1)
}
