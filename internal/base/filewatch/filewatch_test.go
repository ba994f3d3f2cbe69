package filewatch

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func expectReloadError(t *testing.T, source Source, why string) {
	t.Helper()
	if changed, err := source.Reload(t.Context()); changed || !strings.Contains(fmt.Sprint(err), why) {
		t.Errorf("reloading %s gave %v, %v; want %q", source, changed, err, why)
	}
}

func TestABadTokenFileKeepsTheOldToken(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "token"), "\ufeffold\r\n")
	token, err := Token(path)
	must(t, err)
	for text, why := range map[string]string{
		" \n":             "empty",
		"Secret ID = new": "several words",
		"\x00":            "not UTF-8",
		"a\u200bb":        "U+200B",
	} {
		write(t, path, text)
		expectReloadError(t, token, why)
	}
	must(t, os.Remove(path))
	expectReloadError(t, token, "no such file")
	if token.Get() != "old" {
		t.Errorf("the token is %q", token.Get())
	}

	must(t, os.Symlink(write(t, path+".2", "new"), path))
	for _, want := range []bool{true, false} {
		if changed, err := token.Reload(t.Context()); changed != want || err != nil || token.Get() != "new" {
			t.Errorf("got %v, %v and %q; want %v and the new token", changed, err, token.Get(), want)
		}
	}
}

func TestAPipeIsReadOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	must(t, syscall.Mkfifo(path, 0o600))
	written := make(chan error)
	go func() { written <- os.WriteFile(path, []byte("once"), 0) }()
	token, err := Token(path)
	must(t, err)
	must(t, <-written)
	if changed, err := token.Reload(t.Context()); changed || err != nil || token.Get() != "once" {
		t.Errorf("got %v, %v and %q", changed, err, token.Get())
	}
}

func issue(t *testing.T, name string, life time.Duration) (certificate, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(life)}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	certificate = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}))
	key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}))
	return certificate, key
}

func TestACertificateCountsOnceItIsWholeInDateAndHasItsKey(t *testing.T) {
	certificatePath := filepath.Join(t.TempDir(), "crt")
	keyPath := filepath.Join(t.TempDir(), "key")
	put := func(certificate, key string) {
		write(t, certificatePath, certificate)
		write(t, keyPath, key)
	}
	old, oldKey := issue(t, "old", time.Hour)
	next, nextKey := issue(t, "next", time.Hour)
	put(old, oldKey)
	pair, err := KeyPair(certificatePath, keyPath)
	must(t, err)
	authorities, err := Authorities(certificatePath)
	must(t, err)

	put(next, oldKey)
	expectReloadError(t, pair, "does not match")
	put(issue(t, "expired", -time.Hour))
	expectReloadError(t, pair, "valid only from")
	put(next+old[:100], nextKey)
	expectReloadError(t, pair, "only 1 of the file's 2 PEM blocks")
	expectReloadError(t, authorities, "only 1 of the file's 2 PEM blocks")
	put(nextKey, next)
	expectReloadError(t, authorities, "no certificate")
	if name := pair.Get().Leaf.DNSNames[0]; name != "old" {
		t.Errorf("the certificate is %q", name)
	}
	put(next, nextKey)
	if _, err := pair.Reload(t.Context()); err != nil || pair.Get().Leaf.DNSNames[0] != "next" {
		t.Errorf("got %v and %q", err, pair.Get().Leaf.DNSNames)
	}
}

type lines chan string

func (l lines) Info(message string, _ ...any)     { l <- message }
func (l lines) Error(message string, args ...any) { l <- fmt.Sprint(message, args) }

func TestAFaultIsLoggedOnceAndAgainAtASignal(t *testing.T) {
	dir := t.TempDir()
	broken, err := Token(write(t, filepath.Join(dir, "broken"), "a"))
	must(t, err)
	valid, err := Token(write(t, filepath.Join(dir, "sound"), "a"))
	must(t, err)
	write(t, filepath.Join(dir, "broken"), "")
	log := make(lines, 16)
	recheck := make(chan os.Signal)
	defer Follow(t.Context(), log, recheck, broken, valid)()
	expect := func(want string) {
		t.Helper()
		select {
		case line := <-log:
			if !strings.Contains(line, want) {
				t.Fatalf("it logged %q, want %q", line, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("it has not logged %q", want)
		}
	}
	expect("[error the file is empty]")
	for _, text := range []string{"b", "c"} { // the second comes in a later round than the fault
		must(t, os.Rename(write(t, filepath.Join(dir, "new"), text), filepath.Join(dir, "sound")))
		expect("reloaded the token in " + dir + "/sound")
	}
	recheck <- syscall.SIGHUP
	expect("the file is empty")
}
