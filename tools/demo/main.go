// Command demo puts three jobs on one GPU or NPU, on a private hypervisor and Nomad agent, and then has more
// notebooks than fit share a simulated GPU by swapping. It cleans up after itself. `make demo` runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// job is a tenant that takes a part of what it sees as the GPU's memory.
type job struct {
	name, resource string
	shares, take   int // take is a percentage
}

// launcher starts tenants through one of the integrations.
type launcher interface {
	// start returns a function that reads what the tenant has printed.
	start(j job, command []string) (output func() (string, error), err error)
	// stopAll ends the tenants and waits for them.
	stopAll() error
}

func main() {
	nomadPath := flag.String("nomad", "", "the Nomad `binary`; without it, tenants start through prorata run")
	sim := flag.String("sim", "", "use the simulated devices of a `spec`, such as 310p3")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP,
		syscall.SIGPIPE)
	err := demo(ctx, *nomadPath, *sim)
	if err == nil && *sim == "" {
		err = showSwapping(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted; everything has been cleaned up")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo(ctx context.Context, nomadPath, sim string) (err error) {
	host, err := testbed.NewHost()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(host.Dir)) }()
	host.Sim = sim
	if sim != "" {
		fmt.Printf("The demo uses simulated devices: %s.\n", sim)
	} else if err := chooseGPU(host); err != nil {
		return err
	}

	agent := &testbed.Agent{Nomad: nomadPath, Host: host}
	if nomadPath != "" {
		address, err := agent.Address()
		if err != nil {
			return err
		}
		host.Env = []string{"NOMAD_ADDR=" + address}
	}
	if err := host.Start(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Stop(syscall.SIGTERM)) }()

	devices, err := host.Client().Devices(ctx)
	if err != nil {
		return err
	}
	first := devices[slices.IndexFunc(devices, func(d api.Device) bool { return d.Shares > 0 })].Offer

	var tenants launcher = &localLauncher{host: host}
	if nomadPath == "" {
		fmt.Println("Nomad was not found, so the tenants start through `prorata run`. To see them as Nomad jobs,\n" +
			"put nomad on PATH (https://developer.hashicorp.com/nomad/install) or install micromamba.")
	} else {
		tenants, err = startNomad(ctx, agent, first.Resource)
		if err != nil {
			return err
		}
	}
	defer func() { err = errors.Join(err, tenants.stopAll()) }()
	if first.Slicing != nil {
		return showSlices(ctx, host, tenants, first)
	}
	return show(ctx, host, tenants, first.Resource)
}

// chooseGPU has the host share one GPU only: the first real one, or else a simulated one.
func chooseGPU(host *testbed.Host) error {
	found, err := host.Discover()
	if err != nil {
		return err
	}
	for _, d := range found.Devices {
		// A quarter of a smaller device would have little room beside a CUDA context.
		if d.Healthy && d.MemoryBytes >= 7<<30 {
			fmt.Printf("Using the real GPU: %s.\n", d.Device)
			host.ShareOnly(d.UUID)
			return nil
		}
	}
	fmt.Println("This host has no NVIDIA GPU of 8 GiB or more, so the demo uses a simulated H100.")
	host.Sim = "h100:1"
	return nil
}

func show(ctx context.Context, host *testbed.Host, tenants launcher, resource string) error {
	fmt.Println("\nThree copies of an ordinary CUDA program share the GPU:")
	jobs := []job{{"training", resource, 50, 60}, {"inference", resource, 25, 40}, {"greedy", resource, 25, 120}}
	for _, j := range jobs {
		output, err := tenants.start(j, []string{host.Tree.Probe(), "info", fmt.Sprintf("take=%d%%", j.take), "wait"})
		if err != nil {
			return err
		}
		if err := reportTenant(ctx, j, output); err != nil {
			return err
		}
	}
	return showStatus(ctx, host, len(jobs))
}

func showStatus(ctx context.Context, host *testbed.Host, grants int) error {
	var status api.Status
	// Show the table even if Nomad is slow to report the jobs' names.
	_ = testbed.Await(ctx, 10*time.Second, func() (err error) {
		status, err = host.Client().Status(ctx)
		for _, grant := range status.Grants {
			if grant.Nomad != nil && grant.Nomad.Job == "" {
				return errors.New("a grant has no name yet")
			}
		}
		return err
	})
	if len(status.Grants) != grants {
		return fmt.Errorf("the hypervisor has %d grants, and should have %d", len(status.Grants), grants)
	}
	fmt.Println("\n$ prorata status")
	return report.Status(os.Stdout, status)
}

// reportTenant prints what a tenant has seen, and fails unless that is the expected result.
func reportTenant(ctx context.Context, j job, output func() (string, error)) error {
	var steps []testbed.Step
	err := testbed.Await(ctx, 40*time.Second, func() error {
		text, err := output()
		steps = testbed.ParseSteps(text)
		if err == nil && len(steps) < 3 {
			err = fmt.Errorf("%s has printed only: %q", j.name, text)
		}
		return err
	})
	if err != nil {
		return err
	}
	info := steps[0]
	take := steps[1]
	outcome := "and gets it"
	want := int64(testbed.Success)
	if j.take > 100 {
		outcome, want = "and gets CUDA_ERROR_OUT_OF_MEMORY", testbed.OutOfMemory
	}
	if info.Result() != testbed.Success || take.Result() != want {
		return fmt.Errorf("%s gave an unexpected result: %v", j.name, steps)
	}
	fmt.Printf("  %-9s  has %d shares, sees %s, asks for %s %s\n", j.name, j.shares,
		bytesize.Format(uint64(info.Number("total"))), bytesize.Format(uint64(take.Number("bytes"))), outcome)
	return nil
}
