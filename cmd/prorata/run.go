package main

import (
	"errors"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

const runHelp = `Run a command with part of a GPU. The command sees only the devices and the memory in
its grant, and gets a CUDA out-of-memory error if it asks for more. Its CUDA context
counts toward the limit.

Give the size as --shares or as --memory. --memory is exact, except on an NPU, where it
is rounded up to a vNPU size. It also reserves the same fraction of the compute, unless
you give --compute. The compute request is a guarantee: the command can use idle GPU
time beyond it, up to --compute-limit.

The hypervisor chooses the device. --vendor, --model, --use and --no-use narrow its
choice, and "prorata place" explains it. If the request does not fit, the error says
what is free.

With --swappable, the grant is in a GPU's swap region, which the host's config file must
set aside. While the command is idle, its memory may be swapped out to host RAM, and its
next CUDA call then waits until the memory is back. See docs/tasks/swap.md.

The command replaces the prorata process, so it receives the standard streams and
signals directly. The grant ends when the command, and every child process that has
initialized CUDA, has exited. An inherited CUDA_VISIBLE_DEVICES is dropped. If the
command sets it, it selects among the grant's devices.

With --remote, the command uses the GPU of a "prorata worker" on another machine, and
this machine needs no GPU or hypervisor. See docs/tasks/remote-gpus.md.

The exit status is the command's own. If the command never starts, it is:
  125  prorata failed, as when a flag is wrong or no grant could be made
  126  the command is not executable
  127  the command was not found`

func runCommand() *cobra.Command {
	var request api.Request
	var remote remoteFlags
	cmd := &cobra.Command{
		Use:   "run (--shares N | --memory SIZE [--compute PERCENT] | --remote HOST:PORT) [flags] -- CMD [ARG...]",
		Short: "Run a command with part of a GPU",
		Long:  runHelp,
		Example: `  # A quarter of a GPU that has 100 shares
  prorata run --shares 25 -- python train.py

  # Exactly 4 GiB, and at most half of the GPU's time
  prorata run --memory 4GiB --compute-limit 50 -- python serve.py

  # 40 GiB on each of two H100s
  prorata run --memory 40GiB --devices 2 --model H100 -- torchrun --nproc-per-node 2 train.py`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if remote.given(cmd) {
				return remote.run(cmd, args)
			}
			if err := checkSize(cmd, "prorata run --shares 25 -- CMD"); err != nil {
				return err
			}
			if len(args) == 0 {
				return errors.New("missing the command to run; put it after --, as in: prorata run --shares 25 -- CMD")
			}
			request.Command = api.JoinCommand(args[:min(len(args), 16)])
			request.Command = request.Command[:min(len(request.Command), 1024)]
			request.Tenant = true
			request.HasChildren = hasChildren()
			reservation, err := api.NewClient(api.Socket()).Reserve(cmd.Context(), request)
			if err != nil {
				return err
			}
			for _, warning := range reservation.Grant.Warnings {
				report.Warning(os.Stderr, warning)
			}
			return execTenant(reservation, args)
		},
	}
	cmd.Flags().SetInterspersed(false)
	requestFlags(cmd, &request)
	remote.register(cmd)
	return cmd
}

// checkSize requires exactly one of --shares and --memory.
func checkSize(cmd *cobra.Command, example string) error {
	if !cmd.Flags().Changed("shares") && !cmd.Flags().Changed("memory") {
		return errors.New("missing the size: give either --shares or --memory, as in: " + example)
	}
	return exclusiveFlags(cmd, "shares", "memory")
}

// requestFlags are shared with `prorata place`.
func requestFlags(cmd *cobra.Command, request *api.Request) {
	flags := cmd.Flags()
	flags.Func("shares", "request `N` shares of a device", countInto(&request.Shares))
	flags.Func("devices", "request that size on each of `N` devices, up to 16 (default 1)",
		countInto(&request.Devices))
	flags.Func("memory", "request `SIZE` of device memory, such as 4GiB", func(text string) (err error) {
		request.MemoryBytes, err = bytesize.Parse(text)
		return err
	})
	flags.Func("compute",
		"guarantee `PERCENT` of the device's time, or an amount such as 100TFLOPS (default proportional to --memory)",
		computeInto(&request.ComputePercent, &request.ComputeTFLOPS))
	flags.Func("compute-limit", "throttle the command to at most `PERCENT` of the device's time (default no limit)",
		percentInto(&request.ComputeLimitPercent))
	flags.Func("qos", "QoS `LEVEL` for time-slicing: low, medium, high or critical (default medium)",
		func(text string) error {
			return request.QoS.UnmarshalText([]byte(text))
		})
	flags.BoolVar(&request.Swappable, "swappable", false,
		"request swappable shares, whose memory may be swapped out to host RAM")
	selectorFlags(cmd, &request.Selector)
}

func countInto(count *int) func(string) error {
	return func(text string) (err error) {
		*count, err = strconv.Atoi(text)
		if err != nil || *count < 1 {
			return errors.New("expected a whole number of at least 1")
		}
		return nil
	}
}

func percentInto(percent *float64) func(string) error {
	return func(text string) (err error) {
		*percent, err = device.ParsePercent(text)
		return err
	}
}

func computeInto(percent, tflops *float64) func(string) error {
	return func(text string) (err error) {
		*percent, *tflops, err = device.ParseCompute(text)
		return err
	}
}
