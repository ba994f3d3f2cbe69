package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

// maintenanceTimeout allows for a driver without persistence mode, which takes seconds to initialize each GPU.
const maintenanceTimeout = 3 * time.Minute

func maintenanceCommand() *cobra.Command {
	var asJSON bool
	show := func(status api.Status) error {
		if asJSON {
			return report.JSON(os.Stdout, status)
		}
		return report.Maintenance(os.Stdout, status)
	}
	cmd := &cobra.Command{
		Use:   "maintenance",
		Short: "Let go of the driver, for an upgrade or a card's reset",
		Long: "Let go of the driver, for an upgrade or a card's reset. Alone, it says whether the hypervisor has.\n\n" +
			"Between begin and end the hypervisor has no driver open and starts no tenant, and Nomad sees the\n" +
			"same devices, cordoned. That lasts through restarts and reboots. Tenants that are running carry on.",
		Example: "  prorata maintenance begin\n  nvidia-smi --gpu-reset -i 3\n  prorata maintenance end",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := api.NewClient(api.Socket()).Status(cmd.Context())
			if err != nil {
				return err
			}
			return show(status)
		},
	}
	step := func(name, short string, on bool) *cobra.Command {
		return &cobra.Command{
			Use:   name,
			Short: short,
			Args:  cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				before, after, err := setMaintenance(cmd.Context(), on)
				if err != nil {
					return err
				}
				return errors.Join(show(after), missingDevices(before, after))
			},
		}
	}
	cmd.AddCommand(step("begin", "Close the devices and the driver", true),
		step("end", "Open the driver and find the devices again", false))
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print the status as JSON")
	return cmd
}

// setMaintenance returns when the change has taken effect.
func setMaintenance(ctx context.Context, on bool) (before, after api.Status, err error) {
	client := api.NewClient(api.Socket())
	before, err = client.Status(ctx)
	if err != nil {
		return before, after, err
	}
	if err := client.SetMaintenance(ctx, on); err != nil {
		return before, after, err
	}
	deadline := time.Now().Add(maintenanceTimeout)
	for time.Now().Before(deadline) {
		after, err = client.Status(ctx)
		if err == nil && after.Maintenance == on {
			return before, after, nil
		}
		if !wait.Sleep(ctx, 50*time.Millisecond) {
			return before, after, ctx.Err()
		}
	}
	return before, after, fmt.Errorf("the hypervisor has not come back in %s; see its log", maintenanceTimeout)
}

func missingDevices(before, after api.Status) (err error) {
	for _, old := range before.Devices {
		if !slices.ContainsFunc(after.Devices, func(d api.Device) bool { return d.UUID == old.UUID }) {
			err = errors.Join(err, fmt.Errorf("%s, %s, has not come back; the hypervisor looks again every 10 s",
				old.Device, old.UUID))
		}
	}
	return err
}

// inheritableDescriptors lists the file descriptors that an exec would leave open.
func inheritableDescriptors() (fds []int, err error) {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds, err
}

// reexec replaces this process with a new instance of its binary, under the same pid. Only the inherited descriptors
// stay open, because a setting may name one as /dev/fd/N.
func reexec(inherited []int) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	open, err := inheritableDescriptors()
	if err != nil {
		return err
	}
	for _, fd := range open { // a vendor's library may not have set close-on-exec
		if !slices.Contains(inherited, fd) {
			syscall.CloseOnExec(fd)
		}
	}
	signal.Ignore(syscall.SIGHUP) // this survives the exec, until the new process installs its handler
	return fmt.Errorf("start %s again: %w", executable, syscall.Exec(executable, os.Args, os.Environ()))
}
