package dashboard

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/browser"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
)

// listedNames is an expression for the names in the table, in order.
const listedNames = `[...document.querySelectorAll("tbody .who")].map((e) => e.textContent).join(", ")`

// row returns the selector of the table's row for a tenant's name.
func row(name string) string { return fmt.Sprintf("tbody tr:has(a[title=%q])", name) }

func style(selector, property string) string {
	return fmt.Sprintf("getComputedStyle(document.querySelector(%q)).%s", selector, property)
}

// awaitRedraw waits until the page has drawn newer data.
func awaitRedraw(b *browser.Browser) {
	b.Await(fmt.Sprintf(`document.getElementById("updated").textContent !== %q`, b.Text("#updated")))
}

// checkLayout looks at the current view on a phone, a tablet, a laptop and a large monitor.
func checkLayout(t *testing.T, b *browser.Browser, name string) {
	t.Helper()
	for _, width := range []int{390, 768, 1100, 1920} {
		b.Resize(width, 900)
		b.Screenshot(fmt.Sprint(name, "-", width))
		must.Equal(t, fmt.Sprint("the faults of ", name, " at ", width, " px"),
			b.Run(must.ReadFile(t, "testdata/layout.js")), "")
		must.Equal(t, "the width that the page needs", b.Run("innerWidth"), fmt.Sprint(width))
	}
	b.Resize(1280, 900)
}

func checkAbsent(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, each := range unwanted {
		if strings.Contains(text, each) {
			t.Fatalf("%q is in:\n%s", each, text)
		}
	}
}
