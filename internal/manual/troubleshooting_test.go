package manual_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/manual"
)

// productText returns the product's source, with the parts of each multi-line string literal joined.
func productText(t *testing.T) string {
	t.Helper()
	joint := regexp.MustCompile("[\"`] *\\+?\\s+[\"`]")
	var all strings.Builder
	for name, text := range readFiles(t, ".go", ".c") {
		if !strings.HasSuffix(name, "_test.go") && !strings.HasPrefix(name, "e2e/") {
			all.WriteString(strings.ReplaceAll(joint.ReplaceAllString(text, ""), `\"`, `"`))
		}
	}
	return all.String()
}

// Users find an entry by searching for their error, so a reworded message must be reworded on the page too.
func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	page, err := manual.Read("../../docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	source, quoted := productText(t), 0
	for _, block := range page.Blocks {
		if block.Language != "text" {
			continue
		}
		for message := range strings.Lines(block.Text) {
			quoted++
			for fragment := range strings.SplitSeq(message, "…") {
				if !strings.Contains(source, strings.TrimSpace(fragment)) {
					t.Errorf("under %q: no message has the text %q", block.Section, fragment)
				}
			}
		}
	}
	if quoted == 0 {
		t.Error("the page quotes no message")
	}
}
