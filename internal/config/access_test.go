package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// withAccessFile returns the path of a config file that has an access file beside it.
func withAccessFile(t *testing.T, configText, accessText string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	for name, text := range map[string]string{path: configText, AccessPath(path): accessText} {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return path
}

func TestTheAccessFileSuppliesOnlyTheKeysThatTheConfigFileLacks(t *testing.T) {
	path := withAccessFile(t, "nomad: {address: 'http://mine'}", "nomad: {address: 'http://other', tokenFile: token}")
	c, err := Load(path)
	want := nomadclient.Access{Address: "http://mine", TokenFile: filepath.Join(filepath.Dir(path), "token")}
	if err != nil || c.Nomad != want {
		t.Errorf("got %+v, %v, want %+v", c.Nomad, err, want)
	}
}

func TestABadAccessFileIsNamed(t *testing.T) {
	for _, text := range []string{"nomad: {address: localhost}", "deviceSharing: []", "nomad: {"} {
		_, err := Load(withAccessFile(t, "", text))
		if err == nil || !strings.Contains(err.Error(), "nomad-access.yaml") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestAnAccessFileOfAnotherUserIsRefused(t *testing.T) {
	const nobody = 65534
	path := withAccessFile(t, "", "nomad: {address: 'http://other'}")
	if err := os.Chown(AccessPath(path), nobody, nobody); err != nil || os.Geteuid() == nobody {
		t.Skip("this test needs root")
	}
	if _, err := Load(path); err == nil || !strings.Contains(err.Error(), "change its owner") {
		t.Errorf("got %v", err)
	}
	if err := os.Chown(path, nobody, nobody); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(path); err != nil {
		t.Errorf("with one owner for both files: %v", err)
	}
}
