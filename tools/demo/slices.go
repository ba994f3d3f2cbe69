package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// showSlices starts up to three tenants on a simulated NPU, each as large as still fits.
func showSlices(ctx context.Context, host *testbed.Host, tenants launcher, npu device.Offer) error {
	fmt.Printf("\nA %s has %d shares, and the hypervisor creates a vNPU for each job:\n", npu.Model, npu.Shares)
	names := []string{"training", "inference", "embedding"}
	left := npu.Shares
	started := 0
	for _, size := range slices.Backward(npu.Slicing.Templates) {
		if size.Shares > left || started == len(names) {
			continue
		}
		j := job{name: names[started], resource: npu.Resource, shares: size.Shares}
		left -= size.Shares
		started++
		output, err := tenants.start(j, []string{
			"/bin/sh", "-c", `echo "vNPU $ASCEND_VISIBLE_DEVICES of $ASCEND_VNPU_SPECS"; exec sleep 600`,
		})
		if err != nil {
			return err
		}
		var seen string
		err = testbed.Await(ctx, 40*time.Second, func() error {
			text, err := output()
			seen = regexp.MustCompile(`vNPU \d+`).FindString(text)
			if err == nil && seen == "" {
				err = fmt.Errorf("%s has printed only: %q", j.name, text)
			}
			return err
		})
		if err != nil {
			return err
		}
		fmt.Printf("  %-9s  has %d share(s) and gets %s: %s\n", j.name, j.shares, seen, size)
	}
	if err := showStatus(ctx, host, started); err != nil {
		return err
	}
	fmt.Println("\n$ npu-smi info")
	info := exec.Command(simroot.Root(filepath.Join(host.StateDir(), "sim")).NPUProgram(), "info")
	info.Stdout, info.Stderr = os.Stdout, os.Stderr
	return info.Run()
}
