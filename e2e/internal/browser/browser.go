// Package browser drives a headless Chromium for the dashboard's tests.
package browser

import (
	"bufio"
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

// Browser is a tab of a headless Chromium, which can reach no other host. It is driven over the pipes
// of the DevTools protocol.
type Browser struct {
	t testing.TB
	*connection
}

type connection struct {
	commands *os.File
	answers  *os.File
	reader   *bufio.Reader
	sent     int
	session  string
	// errors has the page's uncaught exceptions and violations of its content security policy.
	errors []string
}

// Start starts a browser, which is closed when the test ends.
func Start(t testing.TB) *Browser {
	t.Helper()
	dir := t.TempDir()
	cmd := exec.Command(need.Program(t, "chromium"), "--headless", "--disable-gpu", "--disable-background-networking",
		"--no-proxy-server", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir="+dir,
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
	b := &Browser{t, &connection{commands: commands, answers: answers, reader: bufio.NewReader(answers)}}
	target := b.call("Target.createTarget", "url", "about:blank")["targetId"]
	b.session = b.call("Target.attachToTarget", "targetId", target, "flatten", true)["sessionId"].(string)
	b.call("Runtime.enable")
	b.call("Log.enable")
	b.call("Emulation.setFocusEmulationEnabled", "enabled", true)
	b.Resize(1280, 900)
	t.Cleanup(func() {
		for _, message := range b.errors {
			t.Errorf("the page had an error: %s", message)
		}
	})
	return b
}

// In returns the browser for a subtest.
func (b *Browser) In(t testing.TB) *Browser { return &Browser{t, b.connection} }

// call takes the names and values of a method's parameters.
func (b *Browser) call(method string, parameters ...any) map[string]any {
	b.t.Helper()
	result, err := b.try(method, parameters...)
	must.NoError(b.t, err)
	return result
}

func (b *Browser) try(method string, parameters ...any) (map[string]any, error) {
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
			Method        string
			Params        struct{ Entry struct{ Source string } }
			Result, Error map[string]any
		}
		must.NoError(b.t, json.Unmarshal(data[:len(data)-1], &answer))
		if answer.Method == "Runtime.exceptionThrown" || answer.Params.Entry.Source == "security" {
			b.errors = append(b.errors, string(data))
		}
		if answer.ID == b.sent && answer.Error != nil {
			return nil, fmt.Errorf("%s: %v", method, answer.Error)
		} else if answer.ID == b.sent {
			return answer.Result, nil
		}
	}
}
