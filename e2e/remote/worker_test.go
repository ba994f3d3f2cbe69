package remote

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/worker"
)

const (
	helloBytes   = 308
	welcomeBytes = 160
)

func TestWorkerRefusesAWrongToken(t *testing.T) {
	t.Parallel()
	w := remoterig.StartWorker(rig.StartHost(t, "h100:1"))
	for _, token := range []string{
		"guess", remoterig.WorkerToken[:len(remoterig.WorkerToken)-1], remoterig.WorkerToken + "s",
	} {
		w.At(w.Address, token).Refuses(remoterig.NotPermitted, "the token is wrong")
	}
	if strings.Contains(w.Log(), "client connected") || strings.Contains(w.Log(), "secret") {
		t.Error("a process was started, or a token logged")
	}
	w.At(w.Address, remoterig.WorkerToken+"\r\n").Probe().Do("info")
	environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", w.AwaitClients(1)[0].WorkerPID))
	must.NoError(t, err)
	must.Equal(t, "whether a client's process has the token",
		strings.Contains(string(environ), remoterig.WorkerToken), false)
}

func greeting(version uint16, bytes int) []byte {
	start := binary.LittleEndian.AppendUint16([]byte("prorata\x00"), version)
	return append(start, make([]byte, bytes-len(start))...)
}

func TestWorkerAndClientOfOtherVersions(t *testing.T) {
	t.Parallel()
	w := remoterig.StartWorker(rig.StartHost(t, "h100:1"))
	conn, err := net.Dial("tcp", w.Address)
	must.NoError(t, err)
	_, err = conn.Write(greeting(worker.ProtocolVersion+1, 10))
	must.NoError(t, err)
	answer := make([]byte, welcomeBytes)
	_, err = io.ReadFull(conn, answer)
	must.NoError(t, err)
	must.NoError(t, conn.Close())
	must.Contain(t, string(answer), string(greeting(worker.ProtocolVersion, 10)),
		fmt.Sprint("the client uses protocol version ", worker.ProtocolVersion+1))

	newer := remoterig.Impostor(t, func(conn net.Conn) {
		_, _ = conn.Write(greeting(worker.ProtocolVersion+1, welcomeBytes))
		_, _ = io.Copy(io.Discard, conn)
	})
	w.At(newer, remoterig.WorkerToken).Refuses(remoterig.DriverMismatch,
		fmt.Sprintf("uses protocol version %d", worker.ProtocolVersion+1))
}

func TestWorkerThatNeverAnswers(t *testing.T) {
	t.Parallel()
	w := remoterig.StartWorker(rig.StartHost(t, "h100:1"))
	idle, err := net.Dial("tcp", w.Address)
	must.NoError(t, err)
	w.At(remoterig.Impostor(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }),
		remoterig.WorkerToken).Refuses(
		remoterig.DeviceUnavailable, "timed out")

	// By now the worker has waited as long for the idle connection.
	must.NoError(t, idle.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadAll(idle)
	must.NoError(t, err)
	must.NoError(t, idle.Close())
}

func TestWorkerServesClientsAmidIdleConnections(t *testing.T) {
	t.Parallel()
	w := remoterig.StartWorker(rig.StartHost(t, "h100:1"))
	for range 700 {
		conn, err := net.Dial("tcp", w.Address)
		must.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
	}
	w.Probe().Do("work")
	if open := len(must.Glob(t, fmt.Sprintf("/proc/%d/fd/*", w.PID()))); open > 550 {
		t.Errorf("the worker holds %d descriptors", open)
	}
}

func TestWorkerKeepsClientsApart(t *testing.T) {
	t.Parallel()
	w := remoterig.StartWorker(rig.StartHost(t, "h100:1"))
	killed, crashed, survivor := w.Probe(), w.Probe(), w.Probe()
	for _, p := range []*rig.Probe{killed, crashed, survivor} {
		p.Do("take=512MiB")
	}
	clients := w.AwaitClients(3)
	killed.Kill()
	rig.Signal(t, clients[1].WorkerPID, syscall.SIGKILL)
	crashed.Expect(remoterig.DeviceUnavailable, "info")
	must.Contain(t, crashed.Stderr(), "lost the connection to the worker at "+w.Address)
	w.AwaitLog("session process failed")
	w.AwaitClients(1)
	survivor.Do("take=2560MiB")
	must.Equal(t, "whether the survivor's data is intact", survivor.Do("work").Number("intact"), 1)
	survivor.Kill()
	w.AwaitFreed()
}

// The client has one thread waiting for an hour's kernel, and one writing.
func TestWorkerLostInEveryWay(t *testing.T) {
	t.Parallel()
	program := remoterig.BuildCases(rig.NewHost(t, ""))
	type fault func(t *testing.T, w remoterig.Worker, near remoterig.Network, client *rig.Probe)
	for name, lose := range map[string]fault{
		"killed": func(_ *testing.T, w remoterig.Worker, _ remoterig.Network, _ *rig.Probe) {
			_ = w.Stop(syscall.SIGKILL)
		},
		"terminated": func(t *testing.T, w remoterig.Worker, _ remoterig.Network, _ *rig.Probe) {
			must.NoError(t, w.Stop(syscall.SIGTERM))
		},
		"stalled": func(t *testing.T, w remoterig.Worker, _ remoterig.Network, _ *rig.Probe) {
			rig.Signal(t, w.AwaitClients(1)[0].WorkerPID, syscall.SIGSTOP)
			w.AwaitLog("session process stopped responding")
		},
		"cut off": func(t *testing.T, w remoterig.Worker, near remoterig.Network, _ *rig.Probe) {
			near.IP(t, "link set eth0 down")
			w.AwaitLog("heartbeat timeout")
		},
		"by a stalled client": func(t *testing.T, w remoterig.Worker, _ remoterig.Network, client *rig.Probe) {
			rig.Signal(t, client.Cmd.Process.Pid, syscall.SIGSTOP)
			w.AwaitLog("heartbeat timeout")
			w.AwaitFreed()
			rig.Signal(t, client.Cmd.Process.Pid, syscall.SIGCONT)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, near := remoterig.StartInOtherNetwork(rig.StartHost(t, "h100:1"), "--timeout", "4s")
			client := rig.StartProbe(t, near.Enter(t, w.Command(program, "lost")))
			client.AwaitLine("waiting")
			lose(t, w, near, client)
			client.AwaitLine("CUDA_ERROR_DEVICE_UNAVAILABLE")
			must.Equal(t, "the number of lines in "+client.Stderr(),
				strings.Count(client.Stderr(), "prorata: lost the connection"), 1)
			w.AwaitFreed()
		})
	}
}

func TestWorkerListsLimitsAndDrainsItsClients(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	w := remoterig.StartWorker(h, "--max-clients", "2", "--timeout", "3s")
	control := func(args ...string) *exec.Cmd {
		return h.Prorata(append(append([]string{"worker"}, args...), "-s", string(w.Control))...)
	}
	must.Contain(t, w.Address, "127.0.0.1:")
	info, err := os.Stat(filepath.Join(string(w.Control), "worker.sock"))
	must.NoError(t, err)
	must.Equal(t, "the control socket's mode", info.Mode().Perm(), 0o600)
	second := control("-p", "0")
	second.Env = append(second.Env, "PRORATA_TOKEN=other")
	must.Fail(t, second, "another worker is using")

	// An idle client outlasts the timeout: it stays while one that fell silent after its last call is dropped.
	staying, silent := w.Probe(), w.Probe()
	staying.Do("take=1GiB")
	silent.Do("info")
	stop(t, silent.Cmd.Process.Pid)
	w.AwaitClients(1)
	silent.Kill()

	leaving := w.Probe()
	leaving.Do("info")
	must.Contain(t, must.Succeed(t, control("clients")), "cuda-probe", fmt.Sprint(leaving.Cmd.Process.Pid),
		fmt.Sprint(staying.Cmd.Process.Pid))
	w.Refuses(remoterig.DeviceUnavailable, "has 2 clients, which is its --max-clients")

	draining := rig.StartProbe(t, control("drain", "--grace", "1h"))
	must.Eventually(t, func() error {
		if !strings.Contains(must.Succeed(t, control("clients", "--json")), `"draining": true`) {
			return fmt.Errorf("the worker is not draining")
		}
		return nil
	})
	leaving.Finish()
	w.Refuses(remoterig.DeviceUnavailable, "is draining")
	staying.Do("work")
	must.Contain(t, must.Succeed(t, control("drain", "--grace", "0s")), "disconnected: 1\n")
	must.Equal(t, "the memory held after a drain", h.Held(), 0)
	staying.Expect(remoterig.DeviceUnavailable, "info")
	draining.AwaitLine("The worker is drained. Clients that had to be disconnected: 0")

	must.Succeed(t, control("resume"))
	w.Probe().Do("work")
	must.NoError(t, w.Stop(syscall.SIGTERM))
	must.Fail(t, control("clients"), "cannot connect to the worker", "no such file")
}

func TestWorkerOverTLS(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	certificate, key := remoterig.SelfSigned(t)
	another, _ := remoterig.SelfSigned(t)
	w := remoterig.StartWorker(h, "--tls-cert", certificate, "--tls-key", key)
	trusting := func(authority, address string, command ...string) *exec.Cmd {
		cmd := h.Prorata(append([]string{"run", "--remote", address, "--tls-ca", authority, "--"}, command...)...)
		cmd.Env = append(cmd.Env, "PRORATA_TOKEN="+remoterig.WorkerToken)
		return cmd
	}
	exercise := remoterig.Library(h, "cuda-exercise")
	must.Equal(t, "what passed", must.Succeed(t, trusting(certificate, w.Address, exercise)), everyExercise)
	w.AwaitFreed()

	must.Fail(t, trusting(another, w.Address, exercise), "cannot connect to the worker", "certificate")
	must.Fail(t, trusting(certificate, strings.Replace(w.Address, "127.0.0.1", "localhost", 1), exercise),
		"ostname mismatch")
	must.Fail(t, trusting(key, w.Address, exercise), "PRORATA_TLS_CA")
	w.Refuses(remoterig.DeviceUnavailable, "requires TLS")
	w.At("tls://"+w.Address, remoterig.WorkerToken).Refuses(remoterig.DeviceUnavailable, "certificate")
	plain := remoterig.StartWorker(h)
	plain.At("tls://"+plain.Address, remoterig.WorkerToken).Refuses(remoterig.DeviceUnavailable,
		"the TLS handshake failed")

	p := rig.StartProbe(t, trusting(certificate, w.Address, h.Tree.Probe(), "-"))
	p.Do("take=1GiB")
	_ = w.Stop(syscall.SIGKILL)
	p.Expect(remoterig.DeviceUnavailable, "info")
	w.AwaitFreed()
}

func TestWorkerReloadsItsTokenAndCertificate(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	certificate, key := remoterig.SelfSigned(t)
	nextCertificate, nextKey := remoterig.SelfSigned(t)
	first := h.WriteFile("first.crt", must.ReadFile(t, certificate))
	w := remoterig.StartWorker(h, "--token-file", h.WriteFile("token", "old\n"), "--tls-cert", certificate,
		"--tls-key", key)
	client := func(token, authority string, command ...string) *exec.Cmd {
		cmd := w.At(w.Address, token).Command(command...)
		cmd.Env = append(cmd.Env, "PRORATA_TLS_CA="+authority)
		return cmd
	}
	info := func(token, authority string) must.Result {
		return must.Run(t, client(token, authority, h.Tree.Probe(), "info"))
	}
	running := rig.StartProbe(t, client("old", h.WriteFile("both.crt",
		must.ReadFile(t, certificate)+must.ReadFile(t, nextCertificate)), remoterig.BuildCases(h), "late_thread"))
	running.AwaitLine("connected")

	h.WriteFile("token", "")
	must.NoError(t, os.Rename(nextCertificate, certificate))
	rig.Signal(t, w.AwaitClients(1)[0].WorkerPID, syscall.SIGHUP) // as when it is sent to the whole group
	rig.Signal(t, w.PID(), syscall.SIGHUP)
	w.AwaitLog("must contain the worker's token", "private key does not match")
	must.Contain(t, info("old", first).Stdout, " result=0")

	h.WriteFile("token", "new\r\n")
	must.NoError(t, os.Rename(nextKey, key))
	w.AwaitLog("reloaded the token", "reloaded the certificate")
	must.Contain(t, info("new", certificate).Stdout, " result=0")
	must.Contain(t, info("old", certificate).Stderr, "the token is wrong")
	must.Contain(t, info("new", first).Stderr, "certificate")
	running.Send("")
	running.AwaitLine("served")
}

func TestWorkerAndRemoteFlags(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "")
	for command, message := range map[string]string{
		"worker":                                         "--port",
		"worker -p 70000":                                "0 to 65535",
		"worker -p 0 -n shmem":                           "the only protocol is native",
		"worker -p 0 --tls-cert a":                       "together",
		"worker -p 0 --tls-cert a --tls-key b":           "load --tls-cert",
		"worker -p 0 --timeout 1ms":                      "from 1s",
		"worker -p 0 --max-clients 0":                    "at least 1",
		"worker -p 0 --library-path none":                "--library-path must name directories",
		"worker -p 0 --library-path " + h.Tree.Remote():  "prorata's libraries for clients",
		"worker -p 0 --image-cache 5":                    "ambiguous",
		"worker drain":                                   "--socket-dir",
		"worker drian":                                   "unknown command",
		"run --remote 127.0.0.1 -- true":                 "HOST:PORT",
		"run --remote http://127.0.0.1:1 -- true":        "HOST:PORT",
		"run --remote 127.0.0.1:1":                       "missing the command",
		"run --remote 127.0.0.1:1 --shares 1 -- true":    "--shares cannot be used with --remote",
		"run --remote 127.0.0.1:1 --tls-ca none -- true": "no such file",
		"run --shares 1 --tls-ca none -- true":           "--tls-ca applies only",
	} {
		cmd := h.Prorata(strings.Fields(command)...)
		cmd.Env = append(cmd.Env, "PRORATA_TOKEN=t")
		must.Fail(t, cmd, message)
	}
	must.Fail(t, h.Prorata("worker", "-p", "0"), "PRORATA_TOKEN")
	must.Equal(t, "the exit status",
		must.Fail(t, h.Prorata("run", "--remote", "127.0.0.1:1", "--", "true"), "PRORATA_TOKEN").Code, 125)
}
