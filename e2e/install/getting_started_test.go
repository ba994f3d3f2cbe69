package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/manual"
)

// workstationSetup adds Nomad and a private copy of the source tree to a blank machine that has only a loopback.
const workstationSetup = `
umount "$2"
mkdir -p "$1/source/upper" "$1/source/work"
mount -t overlay -o "lowerdir=%[1]s,upperdir=$1/source/upper,workdir=$1/source/work" overlay %[1]q
ln -sf %[2]q /usr/bin/nomad
%[3]q link set lo up
echo ready; sleep infinity & wait`

// startWorkstation returns a blank machine, and a function that makes commands for a shell in its source tree.
func startWorkstation(t *testing.T) (b blank, shell func(script string) *exec.Cmd) {
	t.Helper()
	need.Program(t, "sudo")
	source, err := filepath.Abs("../..")
	must.NoError(t, err)
	b = bootBlank(rig.NewHost(t, ""), fmt.Sprintf(workstationSetup, source, need.Nomad(t), need.Program(t, "ip")),
		&syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET})

	// The build uses this machine's Go and its caches.
	goEnv := strings.Fields(must.Succeed(t, exec.Command("go", "env", "GOROOT", "GOCACHE", "GOMODCACHE")))
	return b, func(script string) *exec.Cmd {
		cmd := b.sh("cd %q; exec 2>&1\n%s", source, script)
		cmd.Env = append(cmd.Env, "PATH=/usr/local/bin:/usr/bin:/bin:"+goEnv[0]+"/bin", "GOCACHE="+goEnv[1],
			"GOMODCACHE="+goEnv[2], "CGO_CFLAGS="+os.Getenv("CGO_CFLAGS"))
		return cmd
	}
}

// shownOutput matches output that has the lines which a page shows, in order. "…" stands for any text.
func shownOutput(shown string) *regexp.Regexp {
	pattern := strings.NewReplacer("… ", ".*", " …", ".*", "…", ".*", "\n", `\n(?s:.*)`).
		Replace(regexp.QuoteMeta(shown))
	return regexp.MustCompile("(?m)^" + pattern)
}

// Every sh block of the page runs as it is written, and each text block is the output of the block before it.
func TestGettingStartedWorksAsWritten(t *testing.T) {
	t.Parallel()
	page, err := manual.Read("../../docs/getting-started.md")
	must.NoError(t, err)
	b, shell := startWorkstation(t)

	output, compared := "", 0
	for _, block := range page.Blocks {
		switch {
		case block.Language == "text":
			compared++
			if !shownOutput(block.Text).MatchString(output) {
				t.Errorf("under %q the page shows:\n%s\nbut the output is:\n%s", block.Section, block.Text, output)
			}
		case block.Language != "sh":
			t.Fatalf("under %q there is a %q block, which this test cannot follow", block.Section, block.Language)
		case strings.HasPrefix(block.Text, "# Leave this running"):
			b.Background(shell(block.Text))
		default:
			output = must.Succeed(t, shell(block.Text))
		}
	}
	if compared == 0 {
		t.Error("the page shows no output")
	}
	b.Await("/usr/local/bin/prorata", "can-remove")
	must.Succeed(t, shell("sudo make uninstall; test ! -e /usr/local/bin/prorata"))
}
