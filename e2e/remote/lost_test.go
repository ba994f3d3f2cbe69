package remote

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// A program may exit as soon as a call fails, so the reason must be out before any call does. A full stderr holds
// the library's thread between noticing the loss and reporting it, as a busy machine may.
func TestWorkerLossIsReportedBeforeAnyCallFails(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	w := remoterig.StartWorker(h)
	stderr, full, err := os.Pipe()
	must.NoError(t, err)
	defer func() { _ = stderr.Close() }()
	capacity, err := unix.FcntlInt(full.Fd(), unix.F_GETPIPE_SZ, 0)
	must.NoError(t, err)
	_, err = full.Write(make([]byte, capacity))
	must.NoError(t, err)

	cmd := w.Command(h.Tree.Probe(), "-")
	cmd.Stderr = full
	input, err := cmd.StdinPipe()
	must.NoError(t, err)
	output, err := cmd.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	must.NoError(t, full.Close())
	answers := make(chan string, 2)
	ask := func() {
		_, err := fmt.Fprintln(input, "info")
		must.NoError(t, err)
		go func() {
			line := make([]byte, 256)
			n, _ := output.Read(line)
			answers <- string(line[:n])
		}()
	}
	ask()
	must.Contain(t, <-answers, "result=0")

	_ = w.Stop(syscall.SIGKILL)
	must.Eventually(t, func() error {
		for _, path := range must.Glob(t, fmt.Sprintf("/proc/%d/task/*/syscall", cmd.Process.Pid)) {
			if call, _ := os.ReadFile(path); strings.HasPrefix(string(call), fmt.Sprint(unix.SYS_WRITE, " 0x2 ")) {
				return nil
			}
		}
		return fmt.Errorf("no thread of process %d is writing to stderr", cmd.Process.Pid)
	})
	ask()
	select {
	case answer := <-answers:
		t.Fatalf("the program got %q before the reason was written", answer)
	case <-time.After(time.Second):
	}
	_, err = io.CopyN(io.Discard, stderr, int64(capacity))
	must.NoError(t, err)
	must.Contain(t, <-answers, fmt.Sprint("result=", remoterig.DeviceUnavailable))
	must.NoError(t, input.Close())
	reason, err := io.ReadAll(stderr)
	must.NoError(t, err)
	must.Contain(t, string(reason), "prorata: lost the connection")
}
