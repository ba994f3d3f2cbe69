package remoterig

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
)

// Impostor stands in for a worker. It listens on the loopback, and treats each connection as a test says.
func Impostor(t testing.TB, treat func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	var tasks sync.WaitGroup
	t.Cleanup(func() {
		must.NoError(t, listener.Close())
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

// SelfSigned writes a certificate for the loopback's address, and its key.
func SelfSigned(t testing.TB) (certificate, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	must.NoError(t, err)
	template := &x509.Certificate{
		IPAddresses:           []net.IP{{127, 0, 0, 1}},
		NotAfter:              time.Now().Add(24 * time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "worker " + rand.Text() // OpenSSL finds an authority by its name
	signed, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must.NoError(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(private)
	must.NoError(t, err)
	dir := t.TempDir()
	certificate, key = filepath.Join(dir, "worker.crt"), filepath.Join(dir, "worker.key")
	must.NoError(t, os.WriteFile(certificate,
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o644))
	must.NoError(t, os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), 0o600))
	return certificate, key
}
