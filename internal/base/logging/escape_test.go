package logging_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/base/logging"
)

func TestNamesAreInertInTheLog(t *testing.T) {
	const name = "a\x1b[2J\u009b\u202e\n[ERROR] forged"
	for _, format := range []string{"console", "json"} {
		var out strings.Builder
		log, err := logging.New(&out, logging.Settings{Level: "info", Format: format, Time: "epoch"})
		if err != nil {
			t.Fatal(err)
		}
		log.Info("released "+name, "job", name, "error", errors.New(name))
		if line := strings.TrimSuffix(out.String(), "\n"); strings.ContainsAny(line, "\x1b\u009b\u202e\n") {
			t.Errorf("the %s log has %q", format, line)
		}
		var entry struct{ Job string }
		if format == "json" && (json.Unmarshal([]byte(out.String()), &entry) != nil || entry.Job != name) {
			t.Errorf("%q decodes to %q", out.String(), entry.Job)
		}
	}
}
