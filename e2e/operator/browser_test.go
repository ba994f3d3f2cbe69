package operator

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// browser is a tab of a headless Chromium, which can reach no other host. It is driven over the pipes
// of the DevTools protocol.
type browser struct {
	t        testing.TB
	commands *os.File
	answers  *os.File
	reader   *bufio.Reader
	sent     int
	session  string
}

func startBrowser(t testing.TB) *browser {
	t.Helper()
	dir := t.TempDir()
	cmd := exec.Command(need.Program(t, "chromium"), "--headless", "--disable-gpu", "--disable-background-networking",
		"--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir="+dir, "--window-size=1400,900",
		"--remote-debugging-pipe")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // as root it does not start without
	}
	input, commands, err := os.Pipe()
	must.NoError(t, err)
	answers, output, err := os.Pipe()
	must.NoError(t, err)
	cmd.ExtraFiles = []*os.File{input, output}
	daemon, err := testbed.StartDaemon(cmd, filepath.Join(dir, "log"))
	must.NoError(t, errors.Join(err, input.Close(), output.Close()))
	t.Cleanup(func() {
		_ = daemon.Stop(syscall.SIGKILL)
		nomadrig.KillLeftovers(t, filepath.Dir(dir))
		must.NoError(t, errors.Join(commands.Close(), answers.Close()))
		must.Eventually(t, func() error { return os.RemoveAll(dir) }) // its last processes may still be writing
	})
	b := &browser{t: t, commands: commands, answers: answers, reader: bufio.NewReader(answers)}
	target := b.call("Target.createTarget", "url", "about:blank")["targetId"]
	b.session = b.call("Target.attachToTarget", "targetId", target, "flatten", true)["sessionId"].(string)
	return b
}

// call takes the names and values of a method's parameters.
func (b *browser) call(method string, parameters ...any) map[string]any {
	b.t.Helper()
	result, err := b.try(method, parameters...)
	must.NoError(b.t, err)
	return result
}

func (b *browser) try(method string, parameters ...any) (map[string]any, error) {
	b.t.Helper()
	b.sent++
	named := map[string]any{}
	for i := 0; i < len(parameters); i += 2 {
		named[parameters[i].(string)] = parameters[i+1]
	}
	command := map[string]any{"id": b.sent, "method": method, "params": named}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	data, err := json.Marshal(command)
	must.NoError(b.t, err)
	_, err = b.commands.Write(append(data, 0))
	must.NoError(b.t, errors.Join(err, b.answers.SetReadDeadline(time.Now().Add(3*time.Minute))))
	for {
		data, err := b.reader.ReadBytes(0)
		must.NoError(b.t, err)
		var answer struct {
			ID            int
			Result, Error map[string]any
		}
		must.NoError(b.t, json.Unmarshal(data[:len(data)-1], &answer))
		if answer.ID == b.sent && answer.Error != nil {
			return nil, fmt.Errorf("%s: %v", method, answer.Error)
		} else if answer.ID == b.sent {
			return answer.Result, nil
		}
	}
}

func (b *browser) open(address string) { b.call("Page.navigate", "url", address) }

// evaluate returns an expression's value, or else why it has none, as while a page loads.
func (b *browser) evaluate(expression string) string {
	b.t.Helper()
	answer, err := b.try("Runtime.evaluate", "expression", "String("+expression+")")
	if err != nil || answer["exceptionDetails"] != nil {
		return fmt.Sprint(err, answer)
	}
	return fmt.Sprint(answer["result"].(map[string]any)["value"])
}

// text is what a reader sees.
func (b *browser) text() string { return b.evaluate("document.body.innerText") }

// await waits until an expression is true.
func (b *browser) await(expression string) {
	b.t.Helper()
	must.AwaitText(b.t, func() string { return expression + " is " + b.evaluate(expression) + " in:\n" + b.text() },
		" is true in")
}

// enter types into a field that can be seen, and presses Enter.
func (b *browser) enter(id, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("(document.getElementById(%q).focus(), document.activeElement.id === %[1]q)", id))
	b.call("Input.insertText", "text", text)
	b.call("Input.dispatchKeyEvent", "type", "keyDown", "key", "Enter", "windowsVirtualKeyCode", 13, "text", "\r")
}

// screenshot saves the page in the directory that PRORATA_TEST_PICTURES names, if it names one.
func (b *browser) screenshot(name string) {
	b.t.Helper()
	dir := os.Getenv("PRORATA_TEST_PICTURES")
	if dir == "" {
		return
	}
	clip := map[string]any{
		"x": 0, "y": 0, "width": 1400, "height": json.Number(b.evaluate("document.body.offsetHeight")), "scale": 1,
	}
	picture, err := base64.StdEncoding.DecodeString(
		b.call("Page.captureScreenshot", "clip", clip, "captureBeyondViewport", true)["data"].(string))
	must.NoError(b.t, err)
	must.NoError(b.t, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o644))
}
