package escape_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/prorata-gpu/prorata/internal/base/escape"
)

func hasUnprintable(text string) bool {
	return !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool {
		return !strconv.IsGraphic(r) && !unicode.Is(unicode.Join_Control, r)
	})
}

func FuzzEveryOutputIsInert(f *testing.F) {
	for _, name := range []string{
		"a\x1b[2J\x7f", "a\u009b2J", "a\u202eb\u2066", "a\U000e0041", "a\x9b", "a\\\u009b", "\t=1\r\n",
		"x;=1+1", `x;"@a`, " -1", "＝1", "träin 学习", "👨\u200d🔬", "\u00a0=1",
	} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if line := escape.Line(name); hasUnprintable(line) || !hasUnprintable(name) && line != name {
			t.Errorf("the line is %q", line)
		}

		var out bytes.Buffer
		var decoded string
		if err := escape.NewJSONEncoder(&out).Encode(name); err != nil {
			t.Fatal(err)
		}
		err := json.Unmarshal(out.Bytes(), &decoded)
		if err != nil || decoded != string([]rune(name)) || hasUnprintable(strings.TrimSuffix(out.String(), "\n")) {
			t.Errorf("the JSON %q decodes to %q (%v)", out.String(), decoded, err)
		}

		out.Reset()
		if err := escape.WriteCSV(&out, [][]string{{name, name, "1"}}); err != nil {
			t.Fatal(err)
		}
		for _, separator := range ",;\t" {
			reader := csv.NewReader(strings.NewReader(out.String()))
			reader.Comma = separator
			reader.LazyQuotes = separator != ','
			cells, err := reader.Read()
			if err != nil || separator == ',' && len(cells) != 3 {
				t.Fatalf("%q reads as %q (%v)", out.String(), cells, err)
			}
			for _, cell := range cells {
				if strings.IndexAny(strings.TrimSpace(cell), "=+-@＝") == 0 {
					t.Errorf("split at %q, %q has the formula %q", separator, out.String(), cell)
				}
			}
		}
	})
}
