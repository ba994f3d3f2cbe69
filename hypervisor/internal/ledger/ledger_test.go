package ledger_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// formatOne is what testdata/v1.json holds. That file never changes: every release must open it.
func formatOne() []ledger.Grant {
	created := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	holdings := []ledger.Holding{{UUID: "MIG-b", CardUUID: "GPU-a", CardIndex: 3, Amount: device.Amount{MemoryBytes: 1 << 33, Compute: 250_000}}}
	return []ledger.Grant{
		{ID: "aaaaaaaaaaaa", Secret: "01", Created: created, Holdings: holdings, Process: &ledger.Process{
			Identity: process.Identity{PID: 42, StartTicks: 7, BootID: "boot"}, UID: 1000, Command: "train <é>",
		}},
		{ID: "bbbbbbbbbbbb", Secret: "02", Created: created, Holdings: holdings, Nomad: &ledger.Nomad{
			ShareIDs: []string{"k-0001", "k-0002"}, Task: ledger.Task{Namespace: "ml", Job: "serve", AllocationID: "c0ffee", Name: "main"},
		}},
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openWith(dir string, content []byte) (*ledger.Ledger, error) {
	if err := os.WriteFile(filepath.Join(dir, "ledger.json"), content, 0o600); err != nil {
		panic(err)
	}
	return ledger.Open(dir)
}

func TestFormatOneOpensWhole(t *testing.T) {
	if got := must(openWith(t.TempDir(), must(os.ReadFile("testdata/v1.json")))).State().Grants; !reflect.DeepEqual(got, formatOne()) {
		t.Fatalf("got %+v", got)
	}
}

func TestNoDamagePassesForAnotherState(t *testing.T) {
	dir, good := t.TempDir(), bytes.TrimSpace(must(os.ReadFile("testdata/v1.json")))
	for at := range good {
		flipped := bytes.Clone(good)
		flipped[at] ^= 1
		for _, content := range [][]byte{good[:at], flipped} {
			if _, err := openWith(dir, content); err == nil || !strings.Contains(err.Error(), dir) {
				t.Fatalf("opening %q gave %v", content, err)
			}
			if !bytes.Equal(must(os.ReadFile(filepath.Join(dir, "ledger.json"))), content) {
				t.Fatal("the damaged file was changed")
			}
		}
	}
}

func TestALostOrNewerLedgerIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(ledger.Open(dir))
	if err := os.Remove(filepath.Join(dir, "ledger.json")); err != nil {
		t.Fatal(err)
	}
	if _, err := ledger.Open(dir); !strings.Contains(fmt.Sprint(err), "it is missing") {
		t.Errorf("a lost ledger gave %v", err)
	}
	if _, err := openWith(dir, []byte(`{"version": 2, "sha256": 5}`)); !strings.Contains(fmt.Sprint(err), "run the newer prorata") {
		t.Errorf("a newer ledger gave %v", err)
	}
}
