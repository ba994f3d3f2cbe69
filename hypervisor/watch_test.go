package hypervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/prorata-gpu/prorata/device"
)

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func TestOnlyAllOfADeviceIsWhole(t *testing.T) {
	const flagsAt, contextAt = 64 + 108, 64 + 112
	b := newBench(t)
	whole, nearly := b.grant(cardBytes-mib), b.grant(cardBytes-mib-1)
	b.Close()
	for _, folder := range []string{whole, nearly} {
		must(0, os.RemoveAll(folder)) // as a reboot does
	}
	b.Hypervisor = must(Open(t.Context(), b.options))
	expect(t, "the whole grant's flags", uint32(peek(whole, "limits", flagsAt)), 1)
	expect(t, "the other's", uint32(peek(nearly, "limits", flagsAt)), 0)
	expect(t, "the estimate of a context", peek(nearly, "limits", contextAt), 300*mib)
	expect(t, "the whole grant's use", b.Snapshot().Grants[0].Devices[0].MemoryUsedBytes, 7*mib)
	expect(t, "the other's", b.Snapshot().Grants[1].Devices[0].MemoryUsedBytes, 0)
}

func TestAProcessIsToldWhatItHoldsNow(t *testing.T) {
	b, self := newBench(t), os.Getpid()
	folder := b.grant(1024 * mib)
	expect(t, "the socket's mode", must(os.Stat(filepath.Join(folder, "socket"))).Mode().Perm(), 0o666)
	b.vendor.hold(os.Getppid(), 5)
	expect(t, "an unlisted process's answer", answer(ask(t, folder, 1, 0)), fmt.Sprint("0 for ", self))

	// A call that began before the request may have missed what the process has just made.
	begun, proceed := make(chan bool), make(chan bool)
	b.vendor.set(func() []device.Process {
		begun <- true
		<-proceed
		return []device.Process{{PID: self, MemoryBytes: 1}}
	})
	first := ask(t, folder, 1, 0)
	<-begun
	b.vendor.hold(self, 2)
	second := ask(t, folder, 1, 0)
	close(proceed)
	expect(t, "the first answer", answer(first), fmt.Sprint("1 for ", self))
	expect(t, "the second", answer(second), fmt.Sprint("2 for ", self))

	b.Close()
	b.Hypervisor = must(Open(t.Context(), b.options))
	expect(t, "the answer after a restart", answer(ask(t, folder, 1, 0)), fmt.Sprint("2 for ", self))
}

func TestBadRequestsAndAHungDriverGetNoAnswer(t *testing.T) {
	b := newBench(t)
	rude, polite := b.grant(mib), b.grant(mib)
	expect(t, "the answer to another version", answer(ask(t, rude, 2, 0)), "nothing")
	expect(t, "the answer for a device beyond the grant's", answer(ask(t, rude, 1, 1)), "nothing")
	half := ask(t, rude, 1)
	for range 100 {
		dial(t, rude)
	}
	expect(t, "a neighbour's answer", answer(ask(t, polite, 1, 0)), fmt.Sprint("0 for ", os.Getpid()))
	expect(t, "the answer to half a request", answer(half), "nothing")

	b.vendor.set(func() []device.Process {
		<-t.Context().Done()
		return nil
	})
	expect(t, "the answer of a hung driver", answer(ask(t, polite, 1, 0)), "nothing")
	b.grant(mib)
}

func TestHiddenMemoryIsChargedLate(t *testing.T) {
	b := newBench(t)
	older, newer := b.grant(1024*mib), b.grant(1024*mib)
	pid := b.join(older, newer)
	look := func(what string, heldMiB, epoch, lateMiB uint64) {
		t.Helper()
		if heldMiB > 0 {
			b.vendor.hold(pid, heldMiB*mib)
		}
		b.enforcer.Pass(t.Context(), device.Enforcement{})
		expect(t, "late "+what, peek(older, "usage", lateAt), epoch<<48|lateMiB*mib)
		expect(t, "the other grant's", peek(newer, "usage", lateAt), 0)
	}
	used := func() uint64 { return b.Snapshot().Grants[0].Devices[0].MemoryUsedBytes / mib }

	for range 3 {
		look("of a process that keeps no account", 900, 0, 0)
	}
	poke(older, bytesAt, 100*mib)
	poke(older, epochAt, 7)
	poke(older, seenOutAt, 200*mib)
	poke(newer, seenInAt, 700*mib)
	look("after one sample", 900, 0, 0)
	look("after two", 600, 7, 100)
	expect(t, "the use", used(), 200)
	look("after a lower sample", 550, 7, 100)
	look("after one higher", 800, 7, 100)
	look("after two higher", 800, 7, 300)

	// Memory that comes and goes during each measurement was charged all the same.
	in, out := uint64(700*mib), uint64(200*mib)
	b.vendor.set(func() []device.Process {
		in, out = in+400*mib, out+400*mib
		poke(newer, seenInAt, in)
		poke(older, seenOutAt, out)
		return []device.Process{{PID: pid, MemoryBytes: 1200 * mib}}
	})
	for range 3 {
		look("of a busy process", 0, 7, 300)
	}

	poke(older, epochAt, 8)
	expect(t, "the use in a new epoch", used(), 100)
	look("after one sample in a new epoch", 520, 7, 300)
	look("after two", 520, 8, 20)

	must(0, os.Truncate(filepath.Join(older, "usage"), 3))
	b.enforcer.Pass(t.Context(), device.Enforcement{})
	expect(t, "the use in a truncated file", used(), 0)
}
