package ledger_test

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// formatOne is what testdata/v1.json holds. That file never changes: every release must open it.
func formatOne() []ledger.Grant {
	created := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	amount := device.Amount{MemoryBytes: 1 << 33, Compute: 250_000}
	holdings := []ledger.Holding{{UUID: "MIG-b", CardUUID: "GPU-a", CardIndex: 3, Amount: amount}}
	return []ledger.Grant{
		{ID: "aaaaaaaaaaaa", Secret: "01", Created: created, Holdings: holdings, Process: &ledger.Process{
			Identity: process.Identity{PID: 42, StartTicks: 7, BootID: "boot"}, UID: 1000, Command: "train <é>",
		}},
		{ID: "bbbbbbbbbbbb", Secret: "02", Created: created, Holdings: holdings, Nomad: &ledger.Nomad{
			ShareIDs: []string{"k-0001", "k-0002"},
			Task:     ledger.Task{Namespace: "ml", Job: "serve", AllocationID: "c0ffee", Name: "main"},
		}},
	}
}

func openWith(dir string, content []byte) (*ledger.Ledger, error) {
	if err := os.WriteFile(filepath.Join(dir, "ledger.json"), content, 0o600); err != nil {
		panic(err)
	}
	return ledger.Open(dir)
}

func TestFormatOneOpensWhole(t *testing.T) {
	got := ht.Must(openWith(ht.TempDir(t), ht.Must(os.ReadFile("testdata/v1.json")))).State().Grants
	if !reflect.DeepEqual(got, formatOne()) {
		t.Fatalf("got %+v", got)
	}
}

func TestNoDamagePassesForAnotherState(t *testing.T) {
	dir, good := ht.TempDir(t), bytes.TrimSpace(ht.Must(os.ReadFile("testdata/v1.json")))
	for at := range good {
		flipped := bytes.Clone(good)
		flipped[at] ^= 1
		for _, content := range [][]byte{good[:at], flipped} {
			if _, err := openWith(dir, content); err == nil || !strings.Contains(err.Error(), dir) {
				t.Fatalf("opening %q gave %v", content, err)
			}
			if !bytes.Equal(ht.Must(os.ReadFile(filepath.Join(dir, "ledger.json"))), content) {
				t.Fatal("the damaged file was changed")
			}
		}
	}
}

func TestALostOrNewerLedgerIsRefused(t *testing.T) {
	dir := ht.TempDir(t)
	ht.Must(ledger.Open(dir))
	if err := os.Remove(filepath.Join(dir, "ledger.json")); err != nil {
		t.Fatal(err)
	}
	_, err := ledger.Open(dir)
	ht.Contains(t, "the error for a lost ledger", err, "it is missing")
	_, err = openWith(dir, []byte(`{"version": 2, "sha256": 5}`))
	ht.Contains(t, "the error for a newer one", err, "upgrade to the prorata version")
}
