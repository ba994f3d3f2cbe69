package jobfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/operator/jobfile"
)

func TestJSONJobFiles(t *testing.T) {
	const value = "a\u00a0b\u200bc"
	path := filepath.Join(t.TempDir(), "job.json")
	for text, want := range map[string]string{
		"\ufeff" + `{"Job": {"ID": "a", "Meta": {"k": "` + value + `"}}}`: "",
		"{\n\"ID\": \"a\",\n}": "job.json:3: not valid JSON",
		`{"ID": "a", "TaskGroups": [` + strings.Repeat("{},", 30_000) + "{}]}": "exceeds the limit",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		job, _, err := jobfile.Read(t.Context(), nil, "default", path, jobfile.Variables{})
		if want == "" && (err != nil || job.Meta["k"] != value) || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}
