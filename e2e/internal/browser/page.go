package browser

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
)

// PicturesDir is where screenshots are saved. If it is empty, none are taken.
func PicturesDir() string { return os.Getenv("PRORATA_TEST_PICTURES") }

// Open loads an address afresh, even if it differs from the current one only after the "#".
func (b *Browser) Open(address string) {
	b.t.Helper()
	b.call("Page.navigate", "url", "about:blank")
	b.Await(`location.href === "about:blank"`)
	b.call("Page.navigate", "url", address)
}

// Reload reloads the page, and waits until the old document is gone.
func (b *Browser) Reload() {
	b.t.Helper()
	b.Run("window.old = true")
	b.call("Page.reload")
	b.Await("!window.old")
}

// Resize sets the size of the window, in CSS pixels.
func (b *Browser) Resize(width, height int) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride",
		"width", width, "height", height, "deviceScaleFactor", 1, "mobile", width < 600)
}

// Prefer sets the reader's color scheme to "light" or "dark".
func (b *Browser) Prefer(scheme string) {
	b.t.Helper()
	feature := map[string]any{"name": "prefers-color-scheme", "value": scheme}
	b.call("Emulation.setEmulatedMedia", "features", []any{feature})
}

func (b *Browser) evaluate(expression string) (string, error) {
	b.t.Helper()
	answer, err := b.try("Runtime.evaluate", "expression", "String("+strings.TrimRight(expression, ";\n")+")")
	if err != nil {
		return "", err
	} else if exception := answer["exceptionDetails"]; exception != nil {
		return "", fmt.Errorf("%.200s: %v", expression, exception)
	}
	return fmt.Sprint(answer["result"].(map[string]any)["value"]), nil
}

// Run returns the value of a JavaScript expression, as text.
func (b *Browser) Run(expression string) string {
	b.t.Helper()
	value, err := b.evaluate(expression)
	must.NoError(b.t, err)
	return value
}

// AwaitValue waits until an expression has a value. It may throw until then, as while a page loads.
func (b *Browser) AwaitValue(expression, want string) {
	b.t.Helper()
	must.Eventually(b.t, func() error {
		got, err := b.evaluate(expression)
		if err == nil && got != want {
			err = fmt.Errorf("%s is %q, want %q, in:\n%.3000s", expression, got, want, b.Text("body"))
		}
		return err
	})
}

// Await waits until an expression is true.
func (b *Browser) Await(expression string) {
	b.t.Helper()
	b.AwaitValue(expression, "true")
}

// Text returns what a reader sees in the elements that a selector matches, with each run of white space as one space.
func (b *Browser) Text(selector string) string {
	b.t.Helper()
	text, _ := b.evaluate(fmt.Sprintf( // there is no text while a page loads
		`[...document.querySelectorAll(%q)].map((e) => e.innerText).join(" ").replace(/\s+/g, " ")`, selector))
	return text
}

// AwaitText waits until [Browser.Text] has all the wanted parts, and returns it.
func (b *Browser) AwaitText(selector string, wanted ...string) string {
	b.t.Helper()
	return must.AwaitText(b.t, func() string { return b.Text(selector) }, wanted...)
}

// Click clicks the middle of an element with the mouse, once it exists.
func (b *Browser) Click(selector string) {
	b.t.Helper()
	element := fmt.Sprintf("document.querySelector(%q)", selector)
	b.Await(element + " !== null")
	b.Run(element + `.scrollIntoView({block: "nearest"})`)
	var box struct{ X, Y, Width, Height float64 }
	must.NoError(b.t, json.Unmarshal([]byte(b.Run("JSON.stringify("+element+".getClientRects()[0])")), &box))
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent",
			"type", kind, "x", box.X+box.Width/2, "y", box.Y+box.Height/2, "button", "left", "clickCount", 1)
	}
}

// Press presses keys in turn. Each is a character, or a name such as "Enter".
func (b *Browser) Press(keys ...string) {
	b.t.Helper()
	codes := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "Home": 36, "ArrowUp": 38, "ArrowDown": 40}
	for _, key := range keys {
		text := ""
		if key == "Enter" {
			text = "\r"
		} else if len(key) == 1 {
			text = key
		}
		b.call("Input.dispatchKeyEvent",
			"type", "keyDown", "key", key, "windowsVirtualKeyCode", codes[key], "text", text)
		b.call("Input.dispatchKeyEvent", "type", "keyUp", "key", key, "windowsVirtualKeyCode", codes[key])
	}
}

// Fill replaces the text of a field, once it can be seen.
func (b *Browser) Fill(id, text string) {
	b.t.Helper()
	b.Await(fmt.Sprintf("(document.getElementById(%q).focus(), document.activeElement.id === %[1]q)", id))
	b.Run("document.activeElement.select()")
	b.call("Input.insertText", "text", text)
}

// Screenshot saves the page, or the first few screens of a long one, in the [PicturesDir].
func (b *Browser) Screenshot(name string) {
	b.t.Helper()
	if PicturesDir() == "" {
		return
	}
	clip := map[string]any{
		"x": 0, "y": 0, "scale": 1, "width": json.Number(b.Run("document.body.offsetWidth")),
		"height": json.Number(b.Run("Math.min(document.body.offsetHeight, 3000)")),
	}
	picture, err := base64.StdEncoding.DecodeString(
		b.call("Page.captureScreenshot", "clip", clip, "captureBeyondViewport", true)["data"].(string))
	must.NoError(b.t, err)
	must.NoError(b.t, os.WriteFile(filepath.Join(PicturesDir(), name+".png"), picture, 0o644))
}
