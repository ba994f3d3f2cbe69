package logging

import (
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
)

func newTestLogger(t *testing.T, level, format string) (*slog.Logger, *strings.Builder) {
	t.Helper()
	out := &strings.Builder{}
	handler, err := NewHandler(out, level, format)
	if err != nil {
		t.Fatal(err)
	}
	return slog.New(handler), out
}

// levelsIn returns the level of each line, and fails unless the line has the given format.
func levelsIn(t *testing.T, log, format string) (levels []string) {
	t.Helper()
	for line := range strings.Lines(log) {
		if format == "json" {
			var entry struct{ Level string }
			if err := json.Unmarshal([]byte(line), &entry); err != nil {
				t.Fatalf("%q is not JSON: %v", line, err)
			}
			levels = append(levels, entry.Level)
			continue
		}
		_, rest, found := strings.Cut(line, " level=")
		if !found || !strings.HasPrefix(line, "time=") {
			t.Fatalf("%q is not in the console format", line)
		}
		levels = append(levels, strings.Fields(rest)[0])
	}
	return levels
}

func TestHandlerHonoursEachLevelAndFormat(t *testing.T) {
	all := []string{"DEBUG", "INFO", "WARN", "ERROR"}
	for level, want := range map[string][]string{
		"trace": all, "2": all, "debug": all, "1": all,
		"info": all[1:], "INFO": all[1:], "warn": all[2:], "error": all[3:],
	} {
		for _, format := range []string{"console", "json"} {
			log, out := newTestLogger(t, level, format)
			log.Debug("a")
			log.Info("b")
			log.Warn("c")
			log.Error("d")
			if got := levelsIn(t, out.String(), format); !slices.Equal(got, want) {
				t.Errorf("level %s in %s logged %v, want %v", level, format, got, want)
			}
		}
	}
}

func TestHandlerRejectsAnUnknownSetting(t *testing.T) {
	for _, c := range []struct{ level, format, want string }{
		{"loud", "json", `level "loud"`},
		{"info", "xml", `format "xml"`},
	} {
		_, err := NewHandler(nil, c.level, c.format)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s and %s gave %v, want %q", c.level, c.format, err, c.want)
		}
	}
}

func TestHandlerKeepsControlCharactersInert(t *testing.T) {
	// Each is logged alone, since one of them could cause the quoting that protects the others.
	for _, control := range []string{"\x1b", "\x7f", "\u009b", "\u202e", "\r", "\n"} {
		name := "a" + control + "b"
		for _, format := range []string{"console", "json"} {
			log, out := newTestLogger(t, "info", format)
			log.Info(name, "job", name, "error", errors.New(name))
			line := strings.TrimSuffix(out.String(), "\n")
			if strings.Contains(line, control) {
				t.Errorf("the %s log has %q", format, line)
			}
			if format != "json" {
				continue
			}
			var entry struct{ Msg, Job, Error string }
			err := json.Unmarshal([]byte(line), &entry)
			if err != nil || entry.Msg != name || entry.Job != name || entry.Error != name {
				t.Errorf("%q decodes to %+v (%v)", line, entry, err)
			}
		}
	}
}
