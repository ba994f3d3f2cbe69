// Command gpu-check tries prorata on this host's NVIDIA driver, and prints a table of what passed.
// It starts a private hypervisor, and changes no setting of the host or the card.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/report"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// check is one row of the table. It returns what it saw.
type check struct {
	name string
	run  func(*bench) (string, error)
}

// skipped is the error of a check that this host cannot run.
type skipped string

func (s skipped) Error() string { return string(s) }

func main() {
	python := flag.String("python", "python3", "the Python `program` that has the frameworks")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, *python)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpu-check:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, python string) (err error) {
	host, err := testbed.NewHost()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(host.Dir)) }()
	card, err := firstCard(host)
	if err != nil {
		return err
	}
	host.ShareOnly(card.UUID)
	if err := host.Start(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Stop(syscall.SIGTERM)) }()

	fmt.Printf("Checking %s with driver %s.\n\n", card.Device, card.DriverVersion)
	return runChecks(&bench{ctx: ctx, host: host, card: card, python: python})
}

func firstCard(host *testbed.Host) (device.Offer, error) {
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

func runChecks(b *bench) error {
	var page report.Page
	page.Row("RESULT", "CHECK", "DETAIL")
	counts := map[string]int{}
	for _, c := range checks() {
		if err := b.ctx.Err(); err != nil {
			return err
		}
		detail, err := c.run(b)
		result := "pass"
		if _, ok := errors.AsType[skipped](err); ok {
			result, detail = "skip", err.Error()
		} else if err != nil {
			result, detail = "FAIL", err.Error()
		}
		counts[result]++
		page.Row(result, c.name, detail)
	}
	page.Row()
	page.Row(fmt.Sprintf("%d passed, %d failed, %d skipped", counts["pass"], counts["FAIL"], counts["skip"]))
	if err := page.Write(os.Stdout); err != nil {
		return err
	}
	if counts["FAIL"] > 0 {
		return errors.New("some checks failed")
	}
	return nil
}
