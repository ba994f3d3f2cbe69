package bytesize_test

import (
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

func TestParse(t *testing.T) {
	for want, spellings := range map[uint64][]string{
		4 << 30: {
			"4GiB", "4Gi", "4g", "4G", "4gib", "4096MiB", "4096m", " 4 GiB ", "4\u00a0GiB", "4.0GiB",
			"4294967296", "4294967296B", "04GiB",
		},
		1536 << 20: {"1.5GiB", "1.5g"},
		512 << 20:  {".5Gi", "524288k"},
		10 << 20:   {"010m"},
		1181116006: {"1.1GiB"},
	} {
		for _, text := range spellings {
			if got, err := bytesize.Parse(text); got != want || err != nil {
				t.Errorf("%q is %d, %v; want %d", text, got, err, want)
			}
		}
	}
	for text, reason := range map[string]string{
		"4GB":        "write 4GiB",
		"500mb":      "write 500MiB",
		"4096":       "write 4096MiB",
		"1,5GiB":     "comma",
		"-1g":        "negative",
		"0":          "less than one byte",
		"0GiB":       "less than one byte",
		"0.5B":       "less than one byte",
		"9999999TiB": "more than any device",
		"":           "not a size",
		"GiB":        "not a size",
		"1e9":        "not a size",
		"50%":        "not a size",
		"4 gigs":     "unknown unit",
		"4x":         "unknown unit",
	} {
		if got, err := bytesize.Parse(text); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%q is %d, %v; want a refusal with %q", text, got, err, reason)
		}
	}
}

func FuzzWhatIsShownAsFreeCanBeAskedFor(f *testing.F) {
	for _, seed := range []uint64{0, 1023, 1<<30 - 1, 1 << 30, 85017493504} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, bytes uint64) {
		bytes = bytes%(1<<45) + 1
		if back, err := bytesize.Parse(bytesize.Format(bytes)); err != nil || back > bytes || back < bytes/100*99 {
			t.Fatalf("%d is shown as %s, which is %d, %v", bytes, bytesize.Format(bytes), back, err)
		}
	})
}
