package nvidia

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/device"
)

func TestAnXIDThatCouldNotBeSavedIsSavedAtALaterProbe(t *testing.T) {
	// Writes fail for as long as this directory is missing, as they would on a full disk.
	dir := filepath.Join(t.TempDir(), "run")
	start := func() *Vendor {
		v := New(Options{XIDFile: filepath.Join(dir, "control.xids")})
		v.lib = completeDriver()
		return v
	}
	reportsXID := func(v *Vendor) bool {
		_, err := v.Probe(device.Device{UUID: "GPU-a"})
		return strings.Contains(fmt.Sprint(err), "critical XID 79")
	}

	v := start()
	v.xids.record(xid{GPU: "GPU-a", Instance: wholeGPU, Number: 79})
	if !reportsXID(v) {
		t.Fatal("an XID that cannot be saved is not reported")
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	if reportsXID(start()) {
		t.Fatal("the XID was saved while its directory was missing")
	}

	if !reportsXID(v) {
		t.Fatal("the XID is forgotten at the second probe")
	}
	if !reportsXID(start()) {
		t.Error("the second probe did not save the XID, so a restart loses it")
	}
}
