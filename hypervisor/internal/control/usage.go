package control

import (
	"bytes"
	"context"
	"net/http"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	"github.com/prorata-gpu/prorata/internal/base/escape"
)

// maxUsageQueries is how many days of records are read at once. A day can take ten megabytes.
const maxUsageQueries = 2

// reapTimeout is how long a reader of the accounts waits for the allocator, whose disk may be stalled.
const reapTimeout = 500 * time.Millisecond

// awaitReaping has a command that has just exited charged now, and not by the next sweep.
func (s *Server) awaitReaping(c call) {
	_ = deadline.Run(c.Context(), &s.calls, "reap", reapTimeout, func() error {
		s.Allocator.Reap()
		return nil
	})
}

func (s *Server) usageDays(c call) (any, error) {
	return s.daysAskedFor(c)
}

func (s *Server) daysAskedFor(c call) ([]string, error) {
	s.awaitReaping(c)
	return s.Meter.Days(c.FormValue("since"), c.FormValue("until"))
}

// usage streams the records as one JSON list, a day at a time. If a day cannot be read once the answer has begun, it
// breaks the connection rather than give a report that lacks that day. So a client that wants the cause asks for each
// day by itself.
func (s *Server) usage(c call) (any, error) {
	days, err := s.daysAskedFor(c)
	return streamer(func(w http.ResponseWriter) error {
		separator := "["
		for _, day := range days {
			items, err := s.encodeDay(c.Context(), day)
			if err != nil && separator == "[" {
				return err
			} else if err != nil {
				s.Log.Error("cannot read the usage records", "error", err)
				panic(http.ErrAbortHandler)
			}
			if len(items) == 0 {
				continue
			}
			// The deadline is for a caller that has stopped reading, and not for a long answer.
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(ioTimeout))
			_, _ = w.Write([]byte(separator))
			if _, err := w.Write(items); err != nil {
				panic(http.ErrAbortHandler) // the caller has gone
			}
			separator = ","
		}
		if separator == "[" {
			_, _ = w.Write([]byte(separator))
		}
		_, _ = w.Write([]byte("]\n"))
		return nil
	}), err
}

// encodeDay returns a day's records as a JSON list without its brackets.
func (s *Server) encodeDay(ctx context.Context, day string) ([]byte, error) {
	select {
	case s.usageQueries <- struct{}{}:
		defer func() { <-s.usageQueries }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	records, err := s.Meter.Records(day)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	var list bytes.Buffer
	if err := escape.NewJSONEncoder(&list).Encode(records); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(bytes.TrimPrefix(list.Bytes(), []byte("[")), []byte("]\n")), nil
}
