package remote

import (
	"io"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// securedWorker is a worker that requires TLS.
type securedWorker struct {
	remoterig.Worker
	certificate string
}

func startSecuredWorker(t *testing.T, h rig.Host, flags ...string) securedWorker {
	t.Helper()
	certificate, key := remoterig.SelfSigned(t)
	return securedWorker{remoterig.StartWorker(h, append(flags, "--tls-cert", certificate, "--tls-key", key)...),
		certificate}
}

func (w securedWorker) command(command ...string) *exec.Cmd {
	cmd := w.Command(command...)
	cmd.Env = append(cmd.Env, "PRORATA_TLS_CA="+w.certificate)
	return cmd
}

func TestStubRemoteTLSWithEachCipherAndPadding(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	w := startSecuredWorker(t, h)
	for _, setting := range []string{
		"Ciphersuites = TLS_AES_128_GCM_SHA256", "Ciphersuites = TLS_AES_256_GCM_SHA384",
		"Ciphersuites = TLS_CHACHA20_POLY1305_SHA256", "RecordPadding = 512",
	} {
		cmd := w.command(remoterig.Library(h, "cuda-exercise"), "copies", "pinned")
		cmd.Env = append(cmd.Env, "OPENSSL_CONF="+h.WriteFile("openssl.cnf",
			"openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n[tls]\n"+setting+"\n"))
		must.Equal(t, "what passed with "+setting, must.Succeed(t, cmd), "copies\npinned\n")
	}
}

func TestWorkerIsNotInTheDataPathOfTLS(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	w := startSecuredWorker(t, h, "--timeout", "10m")
	p := rig.StartProbe(t, w.command(h.Tree.Probe(), "-"))
	p.Do("info")
	stop(t, w.PID())
	defer rig.Signal(t, w.PID(), syscall.SIGCONT)
	must.Equal(t, "whether the data is intact", p.Do("work").Number("intact"), 1)
}

func TestWorkerWithNoLibcryptoRelaysTLS(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	broken := t.TempDir()
	for _, name := range []string{"libcrypto.so.3", "libcrypto.so.1.1"} {
		must.WriteFile(t, filepath.Join(broken, name), "")
	}
	w := startSecuredWorker(t, h, "--library-path", broken)
	must.Contain(t, w.Log(), "install OpenSSL's libcrypto")
	must.Equal(t, "what passed", must.Succeed(t, w.command(remoterig.Library(h, "cuda-exercise"))), everyExercise)
}

// The bit lies in the data of a copy, where nothing but the record's tag can show it.
func TestWorkerDropsAClientWhoseRecordWasChanged(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	w := startSecuredWorker(t, h)
	w.Worker = w.At(remoterig.Relay(t, w.Address, func(to io.Writer, from io.Reader) {
		_, _ = io.CopyN(to, from, 100_000)
		one := make([]byte, 1)
		if _, err := io.ReadFull(from, one); err == nil {
			_, _ = to.Write([]byte{one[0] ^ 1})
			remoterig.PassAll(to, from)
		}
	}, remoterig.PassAll), remoterig.WorkerToken)
	must.Fail(t, w.command(remoterig.BuildCases(h), "signals"), "lost the connection to the worker")
}
