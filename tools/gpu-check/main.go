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
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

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
	span := flag.Duration("span", 3*time.Second, "measure each figure of compute for this `long`")
	all := checks()
	for name, keep := range map[string]bool{"only": true, "skip": false} {
		flag.Func(name, map[bool]string{true: "run only", false: "leave out"}[keep]+" the checks whose names match `regexp`", func(text string) error {
			pattern, err := regexp.Compile(text)
			if err == nil {
				all = slices.DeleteFunc(all, func(c check) bool { return pattern.MatchString(c.name) != keep })
			}
			return err
		})
	}
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, &bench{ctx: ctx, python: *python, span: *span}, all)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpu-check:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, b *bench, all []check) (err error) {
	if len(all) == 0 || b.span <= 0 {
		return errors.New("that leaves nothing to check; see -only, -skip and -span")
	}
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
	b.host, b.card = host, card
	return runChecks(b, all)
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

func runChecks(b *bench, all []check) error {
	var page report.Page
	page.Row("RESULT", "CHECK", "DETAIL")
	counts := map[string]int{}
	for i, c := range all {
		if err := b.ctx.Err(); err != nil {
			return err
		}
		detail, err := b.run(c)
		result := "pass"
		if _, ok := errors.AsType[skipped](err); ok {
			result, detail = "skip", err.Error()
		} else if err != nil {
			result, detail = "FAIL", err.Error()
		}
		counts[result]++
		fmt.Fprintf(os.Stderr, "%d of %d: %s: %s\n", i+1, len(all), c.name, result)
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
