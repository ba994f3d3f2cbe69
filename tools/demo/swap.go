package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// A simulated GPU's memory and what is swapped out are both real RAM, so the scene is small: about 1.6 GiB in all.
const (
	smallGPU   = "h100:1,strict-memory,memory=640MiB,context=8MiB"
	swapConfig = "swapMemory: 2560MiB\n" +
		"deviceSharing: [{sharesPerGpu: 10, swap: {shares: 10, factor: 4, unswappable: 24MiB}}]"
	notebookCount, notebookLimit, notebookDataMiB = 5, "512MiB", 192
)

// showSwapping runs more notebooks than fit on a GPU, on a hypervisor of its own.
func showSwapping(ctx context.Context) (err error) {
	host, err := testbed.NewHost()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(host.Dir)) }()
	host.Sim, host.Config = smallGPU, swapConfig
	if err := host.Start(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Stop(syscall.SIGTERM)) }()

	fmt.Printf("\nNext is swapping (experimental). %d notebooks keep %d MiB each on a simulated GPU of 640 MiB.\n"+
		"They start through `prorata run --swappable`; a Nomad job would ask for device \"nvidia/swap\".\n",
		notebookCount, notebookDataMiB)
	var notebooks []*notebook
	for i := range notebookCount {
		n, err := startNotebook(host, fmt.Sprint("notebook-", i+1))
		if err != nil {
			return err
		}
		defer n.stop()
		if err := n.awaitStep(ctx); err != nil {
			return err
		}
		notebooks = append(notebooks, n)
	}

	fmt.Println("\nEach runs a cell in turn, and idle ones are swapped out to host RAM to make room:")
	for _, n := range notebooks {
		if err := n.showCell(ctx); err != nil {
			return err
		}
	}
	if err := showStatus(ctx, host, notebookCount); err != nil {
		return err
	}
	for _, n := range notebooks {
		if err := n.do(ctx, "check"); err != nil {
			return err
		}
	}
	fmt.Printf("\nAll %d notebooks read back every byte that they wrote.\n", notebookCount)
	return nil
}

// notebook is a running cuda-notebook.
type notebook struct {
	name    string
	host    *testbed.Host
	process *testbed.Daemon
	input   io.WriteCloser
	// stepsDone counts the lines of its output that have been checked.
	stepsDone int
}

func startNotebook(host *testbed.Host, name string) (*notebook, error) {
	// The link gives the tenant its name in the status.
	program := filepath.Join(host.Dir, name)
	if err := os.Symlink(filepath.Join(filepath.Dir(host.Tree.Probe()), "cuda-notebook"), program); err != nil {
		return nil, err
	}
	cmd := host.Prorata("run", "--swappable", "--memory", notebookLimit, "--",
		"./"+name, fmt.Sprint("mib=", notebookDataMiB))
	cmd.Dir = host.Dir
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	process, err := testbed.StartDaemon(cmd, program+".log")
	return &notebook{name: name, host: host, process: process, input: input}, err
}

func (n *notebook) stop() { _ = n.process.Stop(syscall.SIGTERM) } // the error only reports the signal

// do has the notebook take a step, and waits for it.
func (n *notebook) do(ctx context.Context, step string) error {
	if _, err := fmt.Fprintln(n.input, step); err != nil {
		return fmt.Errorf("%s has exited: %w\n%s", n.name, err, n.process.Log())
	}
	return n.awaitStep(ctx)
}

// awaitStep waits for the notebook's next step, and fails unless that succeeded and found all its data intact.
func (n *notebook) awaitStep(ctx context.Context) error {
	var steps []testbed.Step
	err := testbed.Await(ctx, 40*time.Second, func() error {
		steps = testbed.ParseSteps(n.process.Log())
		if len(steps) <= n.stepsDone {
			return fmt.Errorf("%s has printed only: %q", n.name, n.process.Log())
		}
		return nil
	})
	if err != nil {
		return err
	}
	if step := steps[n.stepsDone]; step.Result() != testbed.Success || step.Number("wrong") != 0 {
		return fmt.Errorf("%s gave an unexpected result:\n%s", n.name, n.process.Log())
	}
	n.stepsDone++
	return nil
}

// showCell runs a cell, and prints what had to be swapped in for it.
func (n *notebook) showCell(ctx context.Context) error {
	before, err := n.totals(ctx)
	if err == nil {
		err = n.do(ctx, "cell")
	}
	if err != nil {
		return err
	}
	after, err := n.totals(ctx)
	if err != nil {
		return err
	}
	if after.SwapIns == before.SwapIns {
		fmt.Printf("  %s  is still resident, and runs its cell at once\n", n.name)
	} else {
		fmt.Printf("  %s  waits %.2f s while %s is swapped in, and runs its cell\n", n.name,
			after.WaitSeconds-before.WaitSeconds, bytesize.Format(after.CopiedInBytes-before.CopiedInBytes))
	}
	return nil
}

func (n *notebook) totals(ctx context.Context) (api.GrantSwap, error) {
	status, err := n.host.Client().Status(ctx)
	if err != nil {
		return api.GrantSwap{}, err
	}
	for _, grant := range status.Grants {
		if grant.Tenant().Program == n.name && grant.Swap != nil {
			return *grant.Swap, nil
		}
	}
	return api.GrantSwap{}, fmt.Errorf("%s has no swappable grant", n.name)
}
