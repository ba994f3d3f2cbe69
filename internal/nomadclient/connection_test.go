package nomadclient

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// renew writes a self-signed certificate for the loopback, and its key.
func renew(t *testing.T, name, certificatePath, keyPath string) *tls.Certificate {
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = name
	signed, signErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	secret, marshalErr := x509.MarshalPKCS8PrivateKey(private)
	err := errors.Join(keyErr, signErr, marshalErr,
		os.WriteFile(certificatePath, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o600),
		os.WriteFile(keyPath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	return &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: private}
}

func TestANewConnectionHasTheLatestAuthorityAndClientCertificate(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	var shown atomic.Pointer[tls.Certificate]
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		_, _ = fmt.Fprintf(w, "%q", r.TLS.PeerCertificates[0].Subject.CommonName)
	}))
	server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{Certificates: []tls.Certificate{*shown.Load()}, ClientAuth: tls.RequireAnyClientCert}, nil
	}}
	server.StartTLS()
	defer server.Close()
	rotate := func(name string) {
		shown.Store(renew(t, name, in("ca"), in("ca-key")))
		renew(t, name, in("cert"), in("key"))
	}
	rotate("first")
	c, err := Access{Address: server.URL, CACert: in("ca"), ClientCert: in("cert"), ClientKey: in("key")}.Connect()
	if err != nil {
		t.Fatal(err)
	}
	expect := func(want string) {
		t.Helper()
		if got, err := c.Own.Status().Leader(); !strings.Contains(fmt.Sprint(got, err), want) {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
	expect("first")
	rotate("second")
	expect("unknown authority")
	for _, file := range c.Files {
		if _, err := file.Reload(t.Context()); err != nil {
			t.Error(err)
		}
	}
	expect("second")
}
