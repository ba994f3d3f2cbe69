package hypervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func TestAProcessIsToldWhatItHoldsNow(t *testing.T) {
	h, pid := newHost(t), os.Getpid()
	dir := h.grant(1024 * ht.MiB)
	ht.Equal(t, "the socket's mode", ht.Must(os.Stat(filepath.Join(dir, "socket"))).Mode().Perm(), 0o666)
	h.vendor.Hold(device.Process{PID: os.Getppid(), MemoryBytes: 5})
	ht.Equal(t, "an unlisted process's answer", answer(send(t, dir, 1, 0)), fmt.Sprint("0 for ", pid))

	// A call that began before the request may have missed what the process has just made.
	begun, proceed := make(chan bool), make(chan bool)
	h.vendor.List(func() []device.Process {
		begun <- true
		<-proceed
		return []device.Process{{PID: pid, MemoryBytes: 1}}
	})
	first := send(t, dir, 1, 0)
	<-begun
	h.vendor.Hold(device.Process{PID: pid, MemoryBytes: 2})
	second := send(t, dir, 1, 0)
	close(proceed)
	ht.Equal(t, "the first answer", answer(first), fmt.Sprint("1 for ", pid))
	ht.Equal(t, "the second", answer(second), fmt.Sprint("2 for ", pid))

	h.reopen()
	ht.Equal(t, "the answer after a restart", answer(send(t, dir, 1, 0)), fmt.Sprint("2 for ", pid))
}

func TestBadRequestsAndAHungDriverGetNoAnswer(t *testing.T) {
	h := newHost(t)
	flooder, neighbour := h.grant(ht.MiB), h.grant(ht.MiB)
	ht.Equal(t, "the answer to another version", answer(send(t, flooder, 2, 0)), "nothing")
	ht.Equal(t, "the answer for a device beyond the grant's", answer(send(t, flooder, 1, 1)), "nothing")
	half := send(t, flooder, 1)
	for range 100 {
		send(t, flooder)
	}
	ht.Equal(t, "a neighbour's answer", answer(send(t, neighbour, 1, 0)), fmt.Sprint("0 for ", os.Getpid()))
	ht.Equal(t, "the answer to half a request", answer(half), "nothing")

	h.vendor.List(func() []device.Process {
		<-t.Context().Done()
		return nil
	})
	ht.Equal(t, "the answer of a hung driver", answer(send(t, neighbour, 1, 0)), "nothing")
	h.grant(ht.MiB)
}

func TestUntrackedMemoryIsChargedLate(t *testing.T) {
	h := newHost(t)
	older, newer := h.grant(1024*ht.MiB), h.grant(1024*ht.MiB)
	pid := startTenant(t, older, newer)
	sample := func(what string, heldMiB, epoch, lateMiB uint64) {
		t.Helper()
		if heldMiB > 0 {
			h.vendor.Hold(device.Process{PID: pid, MemoryBytes: heldMiB * ht.MiB})
		}
		h.enforcer.Pass(t.Context(), device.Enforcement{})
		ht.Equal(t, "late "+what, readUsage(older, lateAt), epoch<<48|lateMiB*ht.MiB)
		ht.Equal(t, "the other grant's", readUsage(newer, lateAt), 0)
	}
	used := func() uint64 { return h.Snapshot().Grants[0].Devices[0].MemoryUsedBytes / ht.MiB }

	for range 3 {
		sample("of a process that keeps no account", 900, 0, 0)
	}
	writeUsage(older, bytesAt, 100*ht.MiB)
	writeUsage(older, epochAt, 7)
	writeUsage(older, seenOutAt, 200*ht.MiB)
	writeUsage(newer, seenInAt, 700*ht.MiB)
	sample("after one sample", 900, 0, 0)
	sample("after two", 600, 7, 100)
	ht.Equal(t, "the use", used(), 200)
	sample("after a lower sample", 550, 7, 100)
	sample("after one higher", 800, 7, 100)
	sample("after two higher", 800, 7, 300)

	// Memory that comes and goes during each measurement was charged all the same.
	in, out := uint64(700*ht.MiB), uint64(200*ht.MiB)
	h.vendor.List(func() []device.Process {
		in, out = in+400*ht.MiB, out+400*ht.MiB
		writeUsage(newer, seenInAt, in)
		writeUsage(older, seenOutAt, out)
		return []device.Process{{PID: pid, MemoryBytes: 1200 * ht.MiB}}
	})
	for range 3 {
		sample("of a busy process", 0, 7, 300)
	}

	writeUsage(older, epochAt, 8)
	ht.Equal(t, "the use in a new epoch", used(), 100)
	sample("after one sample in a new epoch", 520, 7, 300)
	sample("after two", 520, 8, 20)

	ht.Check(t, os.Truncate(filepath.Join(older, "usage"), 3))
	h.enforcer.Pass(t.Context(), device.Enforcement{})
	ht.Equal(t, "the use in a truncated file", used(), 0)
}
