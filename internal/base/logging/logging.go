// Package logging sets up a daemon's log from its flags, and rate-limits similar lines.
package logging

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/prorata-gpu/prorata/internal/base/escape"
)

// Settings are as a user spells them.
type Settings struct {
	// Level is a name, or a verbosity: 1 is debug, and more is trace.
	Level string
	// Format is "console" or "json".
	Format string
	// Time is "epoch", "millis", "nano", "iso8601", "rfc3339" or "rfc3339nano".
	Time string
}

func parse(levelName, format string) (level hclog.Level, isJSON bool, err error) {
	level = hclog.LevelFromString(levelName)
	if verbosity, err := strconv.Atoi(levelName); err == nil && verbosity > 0 {
		level = hclog.Info - hclog.Level(min(verbosity, 2))
	}
	if level == hclog.NoLevel {
		return level, false,
			fmt.Errorf("unknown log level %.20q; use trace, debug, info, warn, error, or a number from 1", levelName)
	}
	isJSON = strings.EqualFold(format, "json")
	if !isJSON && !strings.EqualFold(format, "console") {
		return level, false, fmt.Errorf("unknown log format %.20q; use console or json", format)
	}
	return level, isJSON, nil
}

// NewHandler returns a handler for slog that writes to w. The level and the format are as in [Settings].
func NewHandler(w io.Writer, levelName, format string) (slog.Handler, error) {
	level, isJSON, err := parse(levelName, format)
	if err != nil {
		return nil, err
	}
	// The levels of slog are four apart, and zero is info.
	options := &slog.HandlerOptions{Level: slog.Level(4 * (level - hclog.Info))}
	if isJSON {
		return slog.NewJSONHandler(escape.JSONWriter(w), options), nil
	}
	return slog.NewTextHandler(lineEscaper{w}, options), nil
}

// lineEscaper escapes the unprintable characters of each entry, which slog writes as one line in a single call.
// slog's own quoting misses DEL.
type lineEscaper struct{ out io.Writer }

func (w lineEscaper) Write(entry []byte) (int, error) {
	_, err := io.WriteString(w.out, escape.Line(strings.TrimSuffix(string(entry), "\n"))+"\n")
	return len(entry), err
}

// New returns an hclog logger that writes to w.
func New(w io.Writer, s Settings) (hclog.Logger, error) {
	level, isJSON, err := parse(s.Level, s.Format)
	if err != nil {
		return nil, err
	}
	out := &timestampWriter{Writer: w, json: isJSON}
	layout := func(layout string) {
		out.quoted = true
		out.stamp = func(t time.Time) string { return t.Format(layout) }
	}
	switch strings.ToLower(s.Time) {
	case "epoch":
		out.stamp = func(t time.Time) string { return fmt.Sprintf("%d.%06d", t.Unix(), t.Nanosecond()/1000) }
	case "millis":
		out.stamp = func(t time.Time) string { return strconv.FormatInt(t.UnixMilli(), 10) }
	case "nano", "nanos":
		out.stamp = func(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) }
	case "iso8601":
		layout("2006-01-02T15:04:05.000Z0700")
	case "rfc3339":
		layout(time.RFC3339)
	case "rfc3339nano":
		layout(time.RFC3339Nano)
	default:
		return nil, fmt.Errorf("unknown time encoding %.20q; use epoch, millis, nano, iso8601, rfc3339 or rfc3339nano",
			s.Time)
	}
	return hclog.New(&hclog.LoggerOptions{Level: level, JSONFormat: out.json, DisableTime: true, Output: out}), nil
}

// timestampWriter adds the time to each entry, which hclog writes in a single call. hclog itself supports only time
// layouts, and not epoch formats.
type timestampWriter struct {
	io.Writer
	stamp        func(time.Time) string
	json, quoted bool
}

func (s *timestampWriter) Write(entry []byte) (int, error) {
	stamp := s.stamp(time.Now())
	var line []byte
	if s.json {
		if s.quoted {
			stamp = strconv.Quote(stamp)
		}
		line = fmt.Appendf(nil, `{"@timestamp":%s,%s`, stamp, escape.JSON(bytes.TrimPrefix(entry, []byte("{"))))
	} else {
		// hclog quotes some values and never the message. Escaping keeps each entry on one line, whatever it contains.
		line = fmt.Appendf(nil, "%s %s\n", stamp, escape.Line(strings.TrimSuffix(string(entry), "\n")))
	}
	_, err := s.Writer.Write(line)
	return len(entry), err
}
