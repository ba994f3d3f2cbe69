package dashboard

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestTop(t *testing.T) {
	t.Parallel()
	const awkward, printed = "two\nlines\x1b[2J", `two\nlines\x1b[2J`
	h := rig.StartHost(t, "h100:2")
	h.Reserve(api.Request{Shares: 40, Selector: api.Selector{Use: []string{"0"}}, Command: awkward})
	lopsided := h.Reserve(api.Request{
		MemoryBytes:    10 * rig.H100Share,
		ComputePercent: 50,
		Selector:       api.Selector{Use: []string{"1"}},
		Command:        "/bin/train --key=hunter2",
	})
	h.Probe(lopsided).Do("take=624MiB")

	tmux := func(args ...string) string {
		cmd := exec.Command(need.Program(t, "tmux"),
			append([]string{"-f", os.DevNull, "-S", filepath.Join(h.Dir, "tmux")}, args...)...)
		cmd.Env = testbed.Environ("PRORATA_SOCKET="+h.Socket(), "SHELL=/bin/sh")
		return must.Succeed(t, cmd)
	}
	screen := func() string { return tmux("capture-pane", "-p") }
	tmux("new-session", "-d", "-x", "102", "-y", "20",
		"echo before; "+h.Tree.Program("prorata")+" top; echo status $?; cat")
	defer tmux("kill-server")
	t.Log(must.AwaitText(t, screen, "2 active grant(s)", printed,
		"1 GiB of 7.91 GiB  0% of 50%  train",
		"["+strings.Repeat("a", 40)+strings.Repeat(".", 60)+"]", "["+strings.Repeat("a",
			10)+strings.Repeat("x", 40)+"."))

	tmux("resize-window", "-x", "42", "-y", "4")
	must.AwaitText(t, screen, "["+strings.Repeat("a", 16)+strings.Repeat(".", 24)+"]")
	tmux("send-keys", "NPage", "NPage", "NPage", "NPage")
	must.AwaitText(t, screen, lopsided.Grant.ID)
	tmux("resize-window", "-x", "102", "-y", "20")
	must.Contain(t, must.Succeed(t, h.Prorata("top")), printed, "40 stranded")
	var picture dashboard.Snapshot
	must.NoError(t, json.Unmarshal([]byte(must.Succeed(t, h.Prorata("top", "--json"))), &picture))
	must.Equal(t, "a tenant in JSON", picture.Devices[0].Tenants[0].Name, awkward)
	h.Crash()
	must.AwaitText(t, screen, "STALE DATA", "train")
	h.MustStart()
	must.AwaitText(t, screen, "2 active grant(s)")
	tmux("send-keys", "q")
	must.Equal(t, "what is left of top", strings.Count(must.AwaitText(t, screen, "status 0"), "GRANT"), 0)
}
