package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// jobSteps has a tenant fill half of its share and compute, ask for too much, and compute again.
func jobSteps() []string { return []string{"info", "take=50%", "work", "take=60%", "work"} }

// job is the program that Nomad's tasks and the containers run: job.py, or cuda-probe, whose steps it imitates.
type job struct {
	// Interpreter is empty for cuda-probe.
	Interpreter string `json:"interpreter"`
	// Directories are those of Python and its packages, and the program's own.
	Directories []string `json:"directories"`
	// Files are those outside the directories that the program needs, such as the C library.
	Files []string          `json:"files"`
	Env   map[string]string `json:"env"`

	// program is the path of the script or the binary.
	program string
}

// findJob copies the job's program to a directory that any user can read.
func (b *bench) findJob() (job, error) {
	j, err := b.chooseJob()
	if err != nil {
		return j, err
	}
	dir := filepath.Join(b.host.Dir, "job")
	original := j.program
	j.program = filepath.Join(dir, filepath.Base(original))
	j.Directories = append(j.Directories, dir)
	return j, copyFile(original, j.program)
}

func (b *bench) chooseJob() (j job, err error) {
	inventory, err := b.script("inventory.py")
	if err != nil {
		return j, err
	}
	t, err := b.tryScript(inventory)
	if err != nil {
		return j, err
	}
	if t.failure != "" {
		b.useFallback("cuda-probe", t)
		j.program = b.host.Tree.Probe()
		j.Files, err = b.linkedLibraries(j.program)
		return j, err
	}
	b.recordLog("Python's files", t.output)
	j.program = filepath.Join(filepath.Dir(inventory[1]), "job.py")
	// The list comes after the lines of the job's steps.
	start := strings.LastIndex(t.output, "\n{") + 1
	if err := json.NewDecoder(strings.NewReader(t.output[start:])).Decode(&j); err != nil {
		return j, fmt.Errorf("read the list of Python's files: %w", err)
	}
	return j, nil
}

// linkedLibraries asks the dynamic loader, as ldd does.
func (b *bench) linkedLibraries(binary string) (paths []string, err error) {
	cmd := exec.Command(binary)
	cmd.Env = testbed.Environ("LD_TRACE_LOADED_OBJECTS=1")
	text, err := b.output(cmd)
	for _, match := range regexp.MustCompile(`(?m)(?:^\s*|=> )(/.*) \(0x`).FindAllStringSubmatch(text, -1) {
		paths = append(paths, match[1])
	}
	return paths, err
}

func (j job) command(args ...string) []string {
	if j.Interpreter == "" {
		return slices.Concat([]string{j.program}, args)
	}
	return slices.Concat([]string{j.Interpreter, j.program}, args)
}

// verifyJob checks the output of jobSteps against the tenant's grant. It returns the bytes that the tenant holds.
func (b *bench) verifyJob(output string, grant api.Grant, shares uint64) (held uint64, err error) {
	steps, err := expectResults(withoutWait(output), ok, ok, ok, oom, ok)
	if err != nil {
		return 0, err
	}
	granted := grant.Devices[0].MemoryBytes
	if want := b.gpu.MemoryBytes * shares / 100; max(granted, want)-min(granted, want) > mib {
		return 0, fmt.Errorf("its grant has %s, and %d shares are %s",
			bytesize.Format(granted), shares, bytesize.Format(want))
	}
	if seen := uint64(steps[0].Number("total")); seen != granted {
		return 0, fmt.Errorf("it sees %s, and its grant has %s", bytesize.Format(seen), bytesize.Format(granted))
	}
	if steps[2].Number("intact") != 1 || steps[4].Number("intact") != 1 {
		return 0, errors.New("it computed a wrong result")
	}
	return uint64(steps[1].Number("bytes")), nil
}

func withoutWait(output string) string { return strings.TrimSuffix(output, "wait result=0\n") }

// awaitGrants waits until the hypervisor's grants meet a condition, and records them.
func (b *bench) awaitGrants(what string, met func([]api.Grant) bool) (grants []api.Grant, err error) {
	var status api.Status
	err = testbed.Await(b.ctx, 30*time.Second, func() error {
		status, err = b.host.Client().Status(b.ctx)
		if err == nil && !met(status.Grants) {
			return errors.New("still waiting for " + what)
		}
		return err
	})
	b.record(what, measurement{"step": "status", "grants": status.Grants, "warnings": status.Warnings})
	return status.Grants, err
}

// awaitMeasured waits until the hypervisor finds, in NVML, at least the memory that each tenant says it holds.
func (b *bench) awaitMeasured(held map[string]uint64) error {
	_, err := b.awaitGrants("NVML to list each tenant's memory", func(grants []api.Grant) bool {
		unmeasured := func(g api.Grant) bool { return g.Devices[0].MemoryMeasuredBytes < held[g.ID] }
		return len(grants) == len(held) && !slices.ContainsFunc(grants, unmeasured)
	})
	return err
}

func (b *bench) awaitReleased() error {
	_, err := b.awaitGrants("the grants to end", func(grants []api.Grant) bool { return len(grants) == 0 })
	return err
}
