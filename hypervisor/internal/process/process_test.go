package process_test

import (
	"os"
	"testing"

	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

func TestAPIDAloneIsNotAProcess(t *testing.T) {
	self, err := process.Identify(os.Getpid())
	if err != nil || self.Exited() {
		t.Fatalf("this process is %+v, %v", self, err)
	}
	reused, rebooted := self, self
	reused.StartTicks--
	rebooted.BootID = "an earlier boot"
	if !reused.Exited() || !rebooted.Exited() {
		t.Fatalf("exited after pid reuse: %t; after a reboot: %t", reused.Exited(), rebooted.Exited())
	}
}
