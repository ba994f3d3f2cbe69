//go:build vm

package vm

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// timeout is far longer than anything should take, even under emulation on a busy host.
const timeout = 8 * time.Minute

// machine is a virtual machine under qemu. It can be booted again after it has shut down.
type machine struct {
	// dir holds the disk, the console's log and the socket of a root shell.
	dir    string
	kernel string

	qemu   *exec.Cmd
	exited chan struct{}
	agent  *rpc.Client
}

func (m *machine) disk() string        { return filepath.Join(m.dir, "disk.img") }
func (m *machine) consoleLog() string  { return filepath.Join(m.dir, "console.log") }
func (m *machine) shellSocket() string { return filepath.Join(m.dir, "shell.sock") }

// kvmWorks reports whether KVM can run an ordinary kernel. Some cloud machines have a /dev/kvm that is not backed
// by the CPU's virtualization extensions, and is meant for paravirtualized kernels.
func kvmWorks() bool {
	cpuinfo, err := os.ReadFile("/proc/cpuinfo")
	return err == nil && regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpuinfo) && syscall.Access("/dev/kvm", 6) == nil
}

func (m *machine) qemuArgs() []string {
	// The emulator is slow at vector and string instructions, so its CPU is one that has few of them. A second CPU
	// would spend much of a busy host's time waiting for the first one's locks.
	accelerator := "-accel tcg -cpu Nehalem -smp 1"
	if kvmWorks() {
		accelerator = "-accel kvm -cpu host -smp 2"
	}
	// NVMe, ext4 and virtio's serial port are built into Debian's cloud kernel, so it needs no initrd. With
	// norandmaps, the emulator can reuse the code that it has translated for an earlier process.
	const kernelArgs = "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 " +
		"mitigations=off norandmaps nowatchdog init_on_alloc=0 cryptomgr.notests tsc=reliable " +
		"systemd.show_status=error systemd.log_color=0 systemd.getty_auto=0 systemd.debug_shell=ttyS1"
	return slices.Concat(strings.Fields(accelerator), strings.Fields(`
		-m 4096 -nodefaults -nic none -display none -no-reboot
		-drive file=disk.img,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=1
		-chardev file,id=console,path=console.log,append=on -serial chardev:console
		-serial unix:shell.sock,server=on,wait=off
		-device virtio-rng-pci -device virtio-serial-pci
		-chardev socket,id=agent,fd=3 -device virtserialport,chardev=agent,name=agent`),
		[]string{"-kernel", m.kernel, "-append", kernelArgs})
}

// boot starts qemu, and waits for the agent.
func (m *machine) boot() error {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	port, guestPort := os.NewFile(uintptr(pair[0]), "the agent's port"), os.NewFile(uintptr(pair[1]), "qemu's end")
	qemu, exited := exec.Command("qemu-system-x86_64", m.qemuArgs()...), make(chan struct{})
	qemu.Dir, qemu.Stderr, qemu.ExtraFiles = m.dir, os.Stderr, []*os.File{guestPort}
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := errors.Join(qemu.Start(), guestPort.Close()); err != nil {
		return errors.Join(err, port.Close())
	}
	go func() {
		_ = qemu.Wait() // it has written any error to our standard error
		close(exited)
	}()
	m.qemu, m.exited, m.agent = qemu, exited, nil

	if err := awaitGreeting(port); err != nil {
		return errors.Join(fmt.Errorf("wait for the agent: %w", err), port.Close())
	}
	m.agent = rpc.NewClient(port)
	return nil
}

func awaitGreeting(port *os.File) error {
	if err := port.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if _, err := io.ReadFull(port, make([]byte, len(Greeting))); err != nil {
		return err
	}
	return port.SetReadDeadline(time.Time{})
}

// reboot has systemd shut the machine down in order, and boots it again.
func (m *machine) reboot() error {
	// The agent may be stopped before it has answered.
	result, err := m.run(Script{Text: "systemctl reboot", Timeout: timeout})
	select {
	case <-m.exited:
	case <-time.After(timeout):
		return errors.Join(fmt.Errorf("the machine has not shut down; systemctl gave %+v", result), err)
	}
	m.powerOff()
	return m.boot()
}

// powerOff ends qemu at once.
func (m *machine) powerOff() {
	if m.qemu == nil {
		return
	}
	_ = m.qemu.Process.Kill() // it fails only if qemu has exited
	<-m.exited
	if m.agent != nil {
		_ = m.agent.Close()
	}
}

// call calls a method of [Guest], which itself gives up after limit.
func (m *machine) call(method string, args, reply any, limit time.Duration) error {
	if m.agent == nil {
		return errors.New("the machine has not booted")
	}
	select {
	case call := <-m.agent.Go("Guest."+method, args, reply, nil).Done:
		return call.Error
	case <-time.After(limit + time.Minute):
		return errors.New("the machine does not answer")
	}
}

func (m *machine) run(script Script) (Result, error) {
	result := new(Result)
	if err := m.call("Run", script, result, script.Timeout); err != nil {
		return Result{}, err
	}
	return *result, nil
}

// RoundTrip sends an HTTP request from inside the machine.
func (m *machine) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Close = true
	var wire bytes.Buffer
	if err := request.Write(&wire); err != nil {
		return nil, err
	}
	var response []byte
	if err := m.call("Send", Request{request.URL.Host, wire.Bytes(), timeout}, &response, timeout); err != nil {
		return nil, err
	}
	return http.ReadResponse(bufio.NewReader(bytes.NewReader(response)), request)
}
