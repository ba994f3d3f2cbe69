package process_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

func TestAPIDAloneIsNotAProcess(t *testing.T) {
	self, err := process.Identify(os.Getpid())
	if err != nil || self.Exited() {
		t.Fatalf("this process is %+v, %v", self, err)
	}
	reused, rebooted := self, self
	reused.StartTicks -= 2
	rebooted.BootID = "an earlier boot"
	if !reused.Exited() || !rebooted.Exited() {
		t.Fatalf("exited after pid reuse: %t; after a reboot: %t", reused.Exited(), rebooted.Exited())
	}
}

func TestKillSparesALaterProcessWithThePID(t *testing.T) {
	child := exec.Command("cat")
	input, err := child.StdinPipe()
	if err := errors.Join(err, child.Start()); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = input.Close() }()
	current, err := process.Identify(child.Process.Pid)
	if parent, ok := current.Parent(); err != nil || !ok || parent.PID != os.Getpid() {
		t.Fatalf("the child's parent is %+v, %v", parent, err)
	}
	earlier := current
	earlier.StartTicks -= 2
	if killed, err := earlier.Kill(); killed || err != nil {
		t.Fatalf("killing an earlier owner of the pid gave %t, %v", killed, err)
	}
	if _, err := earlier.Environ(); err == nil {
		t.Fatal("the earlier owner was given a later one's environment")
	}
	if killed, err := current.Kill(); !killed || err != nil || fmt.Sprint(child.Wait()) != "signal: killed" {
		t.Fatalf("killing the child gave %t, %v, and it ended with %v", killed, err, child.ProcessState)
	}
}

func TestAWatchSeesExitsAndKeepsOnlyWhatItIsAskedAbout(t *testing.T) {
	child := exec.Command("sleep", "1000")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = child.Process.Kill()
		_ = child.Wait()
	}()
	self, _ := process.Identify(os.Getpid())
	sleeper, _ := process.Identify(child.Process.Pid)
	earlier := self
	earlier.StartTicks -= 2
	descriptors := func() int {
		open, _ := os.ReadDir("/proc/self/fd")
		return len(open)
	}
	before := descriptors()

	var w process.Watch
	all := []process.Identity{self, sleeper, earlier, self}
	w.Track(all)
	got := w.Exited(all)
	if !maps.Equal(got, map[process.Identity]bool{earlier: true}) || descriptors() != before+2 {
		t.Fatalf("at first %v have exited, for %d descriptors", got, descriptors()-before)
	}
	_ = child.Process.Kill()
	// It is not reaped, so it is still in /proc.
	if err := unix.Waitid(unix.P_PID, sleeper.PID, &unix.Siginfo{}, unix.WEXITED|unix.WNOWAIT, nil); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if got := w.Exited(all); !maps.Equal(got, map[process.Identity]bool{earlier: true, sleeper: true}) {
			t.Fatalf("after the kill %v have exited", got)
		}
	}
	w.Close()
	if descriptors() != before {
		t.Fatalf("%d descriptors are left", descriptors()-before)
	}
}
