package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// session is what all the checks of one run share.
type session struct {
	options
	gpu       device.Offer
	simulated bool
	facts     hostFacts
	// trials holds a trial for each Python command that has been tried without prorata.
	trials sync.Map
}

// hostFacts describe the machine in each results file.
type hostFacts struct {
	Kernel         string `json:"kernel"`
	Architecture   string `json:"architecture"`
	CPUs           int    `json:"cpus"`
	AvailableBytes uint64 `json:"available_memory_bytes"`
	UID            int    `json:"uid"`
	// KernelModule tells NVIDIA's open module from the proprietary one.
	KernelModule string `json:"nvidia_kernel_module,omitempty"`
}

func newSession(opts options) (*session, error) {
	tree, err := install.Find()
	if err != nil {
		return nil, err
	}
	s := &session{options: opts, facts: readHostFacts()}
	s.gpu, err = firstGPU(&testbed.Host{Tree: tree})
	if err != nil {
		return nil, err
	}
	if root := os.Getenv("NVIDIA_DRIVER_ROOT"); root != "" {
		_, err := simroot.Root(root).Devices()
		s.simulated = err == nil
	}
	if s.hostMemory == 0 {
		s.hostMemory = max(s.facts.AvailableBytes/2, minHostMemory)
	}
	if s.outDir == "" {
		s.outDir, err = os.MkdirTemp("", "gpu-check-")
	} else {
		err = os.MkdirAll(s.outDir, 0o755)
	}
	if err != nil {
		return nil, fmt.Errorf("make the directory for the results: %w; choose another with -out", err)
	}
	return s, nil
}

func firstGPU(host *testbed.Host) (device.Offer, error) {
	found, err := host.Discover()
	if err != nil {
		return device.Offer{}, err
	}
	for _, d := range found.Devices {
		if d.Healthy {
			return d, nil
		}
	}
	return device.Offer{}, fmt.Errorf("this host has no healthy NVIDIA GPU (%s); to try the checks on the simulator, "+
		"put `prorata sim run h100:1 --` before this command", strings.Join(found.Warnings, "; "))
}

// readHostFacts omits what the host does not report.
func readHostFacts() hostFacts {
	facts := hostFacts{Architecture: runtime.GOARCH, CPUs: runtime.NumCPU(), UID: os.Geteuid()}
	var name unix.Utsname
	if unix.Uname(&name) == nil {
		facts.Kernel = unix.ByteSliceToString(name.Release[:])
	}
	version, _ := os.ReadFile("/proc/driver/nvidia/version")
	facts.KernelModule, _, _ = strings.Cut(string(version), "\n")
	meminfo, _ := os.ReadFile("/proc/meminfo")
	if match := regexp.MustCompile(`MemAvailable:\s*(\d+) kB`).FindSubmatch(meminfo); match != nil {
		kib, _ := strconv.ParseUint(string(match[1]), 10, 64)
		facts.AvailableBytes = kib << 10
	}
	return facts
}

// execute runs a check with a directory and a hypervisor of its own, so that it inherits nothing from one
// that failed. It ends all that the check has started.
func (s *session) execute(ctx context.Context, c check, row recorder) (_ string, err error) {
	b := &bench{session: s, recorder: row, ctx: ctx}
	b.host, err = testbed.NewHost()
	if err != nil {
		return "", err
	}
	defer func() {
		for _, cleanup := range slices.Backward(b.cleanups) {
			err = errors.Join(err, cleanup())
		}
	}()
	b.onCleanup(b.host.RemoveDir)
	b.host.ShareOnly(s.gpu.UUID)
	if err := b.host.Start(ctx); err != nil {
		return "", err
	}
	b.onCleanup(func() error {
		if b.host.Daemon == nil {
			return nil // a restart has failed
		}
		stopErr := b.host.Stop(syscall.SIGTERM)
		b.recordLog("hypervisor", b.host.Log())
		if stopErr != nil {
			return fmt.Errorf("the hypervisor ended with %w", stopErr)
		}
		return nil
	})
	return c.run(b)
}
