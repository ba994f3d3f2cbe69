package e2e

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A program may exit as soon as a call fails, so the reason must be out before any call does. A full stderr holds
// the library's thread between noticing the loss and reporting it, as a busy machine may.
func TestWorkerLossIsReportedBeforeAnyCallFails(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	w := h.startWorker()
	stderr, full, err := os.Pipe()
	check(t, err)
	defer func() { _ = stderr.Close() }()
	capacity, err := unix.FcntlInt(full.Fd(), unix.F_GETPIPE_SZ, 0)
	check(t, err)
	_, err = full.Write(make([]byte, capacity))
	check(t, err)

	cmd := w.client(h.Tree.Probe(), "-")
	cmd.Stderr = full
	input, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	check(t, full.Close())
	answers := make(chan string, 2)
	ask := func() {
		_, err := fmt.Fprintln(input, "info")
		check(t, err)
		go func() {
			line := make([]byte, 256)
			n, _ := output.Read(line)
			answers <- string(line[:n])
		}()
	}
	ask()
	contains(t, <-answers, "result=0")

	_ = w.Stop(syscall.SIGKILL)
	eventually(t, func() error {
		for _, path := range filesMatching(t, fmt.Sprintf("/proc/%d/task/*/syscall", cmd.Process.Pid)) {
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
	check(t, err)
	contains(t, <-answers, fmt.Sprint("result=", deviceUnavailable))
	check(t, input.Close())
	reason, err := io.ReadAll(stderr)
	check(t, err)
	contains(t, string(reason), "prorata: lost the worker")
}
