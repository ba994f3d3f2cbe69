package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/worker"
)

const (
	helloBytes   = 308
	welcomeBytes = 160
)

func TestWorkerRefusesAWrongToken(t *testing.T) {
	t.Parallel()
	w := startHost(t, "h100:1").startWorker()
	for _, token := range []string{"guess", workerToken[:len(workerToken)-1], workerToken + "s"} {
		w.at(w.Address, token).refuses(notPermitted, "refused: the token is wrong")
	}
	if strings.Contains(w.Log(), "a client has come") || strings.Contains(w.Log(), "secret") {
		t.Error("a process was started, or a token logged")
	}
	w.at(w.Address, workerToken+"\r\n").probe().do("info")
	environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", w.awaitClients(1)[0].WorkerPID))
	check(t, err)
	equal(t, "whether a client's process has the token", strings.Contains(string(environ), workerToken), false)
}

// impostor listens on the loopback, and treats each connection as a test says.
func impostor(t testing.TB, treat func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	var tasks sync.WaitGroup
	t.Cleanup(func() {
		check(t, listener.Close())
		tasks.Wait()
	})
	tasks.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			tasks.Go(func() {
				treat(conn)
				_ = conn.Close()
			})
		}
	})
	return listener.Addr().String()
}

func greeting(version uint16, bytes int) []byte {
	start := binary.LittleEndian.AppendUint16([]byte("prorata\x00"), version)
	return append(start, make([]byte, bytes-len(start))...)
}

func TestWorkerAndClientOfOtherVersions(t *testing.T) {
	t.Parallel()
	w := startHost(t, "h100:1").startWorker()
	conn, err := net.Dial("tcp", w.Address)
	check(t, err)
	_, err = conn.Write(greeting(worker.ProtocolVersion+1, 10))
	check(t, err)
	answer := make([]byte, welcomeBytes)
	_, err = io.ReadFull(conn, answer)
	check(t, err)
	check(t, conn.Close())
	contains(t, string(answer), string(greeting(worker.ProtocolVersion, 10)), fmt.Sprint("the client speaks version ", worker.ProtocolVersion+1))

	newer := impostor(t, func(conn net.Conn) {
		_, _ = conn.Write(greeting(worker.ProtocolVersion+1, welcomeBytes))
		_, _ = io.Copy(io.Discard, conn)
	})
	w.at(newer, workerToken).refuses(driverMismatch, fmt.Sprintf("speaks version %d of the protocol", worker.ProtocolVersion+1))
}

func TestWorkerThatNeverAnswers(t *testing.T) {
	t.Parallel()
	w := startHost(t, "h100:1").startWorker()
	stranger, err := net.Dial("tcp", w.Address)
	check(t, err)
	w.at(impostor(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }), workerToken).refuses(deviceUnavailable, "it does not answer")

	// By now the worker has waited as long for the stranger.
	check(t, stranger.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadAll(stranger)
	check(t, err)
	check(t, stranger.Close())
}

func TestWorkerServesClientsAmidIdleStrangers(t *testing.T) {
	t.Parallel()
	w := startHost(t, "h100:1").startWorker()
	for range 700 {
		conn, err := net.Dial("tcp", w.Address)
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
	}
	w.probe().do("work")
	if open := len(filesMatching(t, fmt.Sprintf("/proc/%d/fd/*", w.PID()))); open > 550 {
		t.Errorf("the worker holds %d descriptors", open)
	}
}

func TestWorkerKeepsClientsApart(t *testing.T) {
	t.Parallel()
	w := startHost(t, "h100:1").startWorker()
	killed, crashed, survivor := w.probe(), w.probe(), w.probe()
	for _, p := range []*probe{killed, crashed, survivor} {
		p.do("take=512MiB")
	}
	clients := w.awaitClients(3)
	killed.kill()
	signal(t, clients[1].WorkerPID, syscall.SIGKILL)
	crashed.expect(deviceUnavailable, "info")
	contains(t, crashed.complaints(), "lost the worker at "+w.Address)
	w.awaitLog("a client's process failed")
	w.awaitClients(1)
	survivor.do("take=2560MiB")
	equal(t, "whether the survivor's data is intact", survivor.do("work").Number("intact"), 1)
	survivor.kill()
	w.awaitFreed()
}

// The client has one thread waiting for an hour's kernel, and one writing.
func TestWorkerLostInEveryWay(t *testing.T) {
	t.Parallel()
	program := newHost(t, "").remoteCases()
	for name, lose := range map[string]func(t *testing.T, w remote, near network, client *probe){
		"killed":     func(_ *testing.T, w remote, _ network, _ *probe) { _ = w.Stop(syscall.SIGKILL) },
		"terminated": func(t *testing.T, w remote, _ network, _ *probe) { check(t, w.Stop(syscall.SIGTERM)) },
		"stalled": func(t *testing.T, w remote, _ network, _ *probe) {
			signal(t, w.awaitClients(1)[0].WorkerPID, syscall.SIGSTOP)
			w.awaitLog("its process stopped answering")
		},
		"cut off": func(t *testing.T, w remote, near network, _ *probe) {
			near.ip(t, "link set eth0 down")
			w.awaitLog("it went silent")
		},
		"by a stalled client": func(t *testing.T, w remote, _ network, client *probe) {
			signal(t, client.cmd.Process.Pid, syscall.SIGSTOP)
			w.awaitLog("it went silent")
			w.awaitFreed()
			signal(t, client.cmd.Process.Pid, syscall.SIGCONT)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, near := startHost(t, "h100:1").startDistantWorker("--timeout", "4s")
			client := startProbe(t, near.enter(t, w.client(program, "lost")))
			client.awaitLine("waiting")
			lose(t, w, near, client)
			client.awaitLine("CUDA_ERROR_DEVICE_UNAVAILABLE")
			equal(t, "the number of lines in "+client.complaints(), strings.Count(client.complaints(), "prorata: lost the worker"), 1)
			w.awaitFreed()
		})
	}
}

func TestWorkerListsLimitsAndDrainsItsClients(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	w := h.startWorker("--max-clients", "2", "--timeout", "3s")
	control := func(args ...string) *exec.Cmd {
		return h.Prorata(append(append([]string{"worker"}, args...), "-s", string(w.control))...)
	}
	contains(t, w.Address, "127.0.0.1:")
	info, err := os.Stat(filepath.Join(string(w.control), "worker.sock"))
	check(t, err)
	equal(t, "the control socket's mode", info.Mode().Perm(), 0o600)
	second := control("-p", "0")
	second.Env = append(second.Env, "PRORATA_TOKEN=other")
	fail(t, second, "another worker has")

	leaving, staying := w.probe(), w.probe()
	leaving.do("info")
	staying.do("take=1GiB")
	contains(t, succeed(t, control("clients")), "cuda-probe", fmt.Sprint(leaving.cmd.Process.Pid), fmt.Sprint(staying.cmd.Process.Pid))
	w.refuses(deviceUnavailable, "it has 2 clients, which is its --max-clients")

	patient := startProbe(t, control("drain", "--grace", "1h"))
	eventually(t, func() error {
		if !strings.Contains(succeed(t, control("clients", "--json")), `"draining": true`) {
			return fmt.Errorf("the worker is not draining")
		}
		return nil
	})
	leaving.finish()
	w.refuses(deviceUnavailable, "it is draining")
	time.Sleep(4 * time.Second) // an idle client outlasts the timeout
	staying.do("work")
	contains(t, succeed(t, control("drain", "--grace", "0s")), "disconnected: 1\n")
	equal(t, "the memory held after a drain", h.held(), 0)
	staying.expect(deviceUnavailable, "info")
	patient.awaitLine("The worker is drained. Clients that had to be disconnected: 0")

	succeed(t, control("resume"))
	w.probe().do("work")
	check(t, w.Stop(syscall.SIGTERM))
	fail(t, control("clients"), "no worker answers at", "no such file")
}

// selfSigned writes a certificate for the loopback's address, and its key.
func selfSigned(t testing.TB) (certificate, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "worker " + rand.Text() // OpenSSL finds an authority by its name
	signed, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	dir := t.TempDir()
	certificate, key = filepath.Join(dir, "worker.crt"), filepath.Join(dir, "worker.key")
	check(t, os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o644))
	check(t, os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), 0o600))
	return certificate, key
}

func TestWorkerOverTLS(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	certificate, key := selfSigned(t)
	another, _ := selfSigned(t)
	w := h.startWorker("--tls-cert", certificate, "--tls-key", key)
	trusting := func(authority, address string, command ...string) *exec.Cmd {
		cmd := h.Prorata(append([]string{"run", "--remote", address, "--tls-ca", authority, "--"}, command...)...)
		cmd.Env = append(cmd.Env, "PRORATA_TOKEN="+workerToken)
		return cmd
	}
	exercise := h.library("cuda-exercise")
	equal(t, "what passed", succeed(t, trusting(certificate, w.Address, exercise)), everyExercise)
	w.awaitFreed()

	fail(t, trusting(another, w.Address, exercise), "cannot reach the worker", "certificate")
	fail(t, trusting(certificate, strings.Replace(w.Address, "127.0.0.1", "localhost", 1), exercise), "ostname mismatch")
	fail(t, trusting(key, w.Address, exercise), "PRORATA_TLS_CA must name a readable file of certificates")
	w.refuses(deviceUnavailable, "it needs TLS")
	w.at("tls://"+w.Address, workerToken).refuses(deviceUnavailable, "certificate")
	plain := h.startWorker()
	plain.at("tls://"+plain.Address, workerToken).refuses(deviceUnavailable, "the TLS handshake failed")

	// Here the worker is in the path, and its end is the connection's.
	p := startProbe(t, trusting(certificate, w.Address, h.Tree.Probe(), "-"))
	p.do("take=1GiB")
	_ = w.Stop(syscall.SIGKILL)
	p.expect(deviceUnavailable, "info")
	w.awaitFreed()
}

func TestWorkerReloadsItsTokenAndCertificate(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	certificate, key := selfSigned(t)
	nextCertificate, nextKey := selfSigned(t)
	first := h.file("first.crt", readText(t, certificate))
	w := h.startWorker("--token-file", h.file("token", "old\n"), "--tls-cert", certificate, "--tls-key", key)
	client := func(token, authority string, command ...string) *exec.Cmd {
		cmd := w.at(w.Address, token).client(command...)
		cmd.Env = append(cmd.Env, "PRORATA_TLS_CA="+authority)
		return cmd
	}
	info := func(token, authority string) outcome { return run(t, client(token, authority, h.Tree.Probe(), "info")) }
	running := startProbe(t, client("old", h.file("both.crt", readText(t, certificate)+readText(t, nextCertificate)), h.remoteCases(), "late_thread"))
	running.awaitLine("connected")

	h.file("token", "")
	check(t, os.Rename(nextCertificate, certificate))
	signal(t, w.awaitClients(1)[0].WorkerPID, syscall.SIGHUP) // as when it is sent to the whole group
	signal(t, w.PID(), syscall.SIGHUP)
	w.awaitLog("the file must hold the worker's token", "private key does not match")
	contains(t, info("old", first).stdout, " result=0")

	h.file("token", "new\r\n")
	check(t, os.Rename(nextKey, key))
	w.awaitLog("reloaded the token", "reloaded the certificate")
	contains(t, info("new", certificate).stdout, " result=0")
	contains(t, info("old", certificate).stderr, "the token is wrong")
	contains(t, info("new", first).stderr, "certificate")
	running.send("")
	running.awaitLine("served")
}

func TestWorkerAndRemoteFlags(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	for command, complaint := range map[string]string{
		"worker":                                         "give the port",
		"worker -p 70000":                                "out of range",
		"worker -p 0 -n shmem":                           "the only protocol is native",
		"worker -p 0 --tls-cert a":                       "together",
		"worker -p 0 --tls-cert a --tls-key b":           "load --tls-cert",
		"worker -p 0 --timeout 1ms":                      "from 1s",
		"worker -p 0 --max-clients 0":                    "at least 1",
		"worker drain":                                   "give -s",
		"worker drian":                                   "unknown command",
		"run --remote 127.0.0.1 -- true":                 "HOST:PORT",
		"run --remote http://127.0.0.1:1 -- true":        "HOST:PORT",
		"run --remote 127.0.0.1:1":                       "give the command",
		"run --remote 127.0.0.1:1 --shares 1 -- true":    "--shares does not go with --remote",
		"run --remote 127.0.0.1:1 --tls-ca none -- true": "no such file",
		"run --shares 1 --tls-ca none -- true":           "goes with --remote",
	} {
		cmd := h.Prorata(strings.Fields(command)...)
		cmd.Env = append(cmd.Env, "PRORATA_TOKEN=t")
		fail(t, cmd, complaint)
	}
	fail(t, h.Prorata("worker", "-p", "0"), "PRORATA_TOKEN must hold")
	equal(t, "the exit status", fail(t, h.Prorata("run", "--remote", "127.0.0.1:1", "--", "true"), "PRORATA_TOKEN must hold").code, 125)
}
