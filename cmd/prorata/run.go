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

func runCommand() *cobra.Command {
	var request api.Request
	var remote remoteFlags
	cmd := &cobra.Command{
		Use:   "run (--shares N | --memory SIZE [--compute PERCENT] | --remote HOST:PORT) [flags] -- CMD [ARG...]",
		Short: "Run a command with a share of a GPU",
		Long: "Run a command with a share of a GPU.\n\n" +
			"The command takes this process's place, so it gets its signals and gives its exit status.\n" +
			"The grant ends when the command, and any child that uses the GPU, has exited.",
		Example: "  prorata run --shares 25 -- python train.py\n" +
			"  prorata run --memory 4GiB -- nvidia-smi",
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if remote.given(cmd) {
				return remote.run(cmd, args)
			}
			if (request.Shares == 0) == (request.MemoryBytes == 0) {
				return errors.New("give either --shares or --memory, as in: prorata run --shares 25 -- CMD")
			}
			if len(args) == 0 {
				return errors.New("give the command to run after --")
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

// requestFlags are shared with `prorata place`.
func requestFlags(cmd *cobra.Command, request *api.Request) {
	flags := cmd.Flags()
	flags.Func("shares", "take `N` shares of a device", countInto(&request.Shares))
	flags.Func("devices", "take that much of each of `N` devices (default 1)", countInto(&request.Devices))
	flags.Func("memory", "take exactly `SIZE` of a device's memory, such as 4GiB", func(text string) (err error) {
		request.MemoryBytes, err = bytesize.Parse(text)
		return err
	})
	flags.Func("compute",
		"guarantee `PERCENT` of its time, or an amount such as 100TFLOPS (default in proportion to the memory)",
		computeInto(&request.ComputePercent, &request.ComputeTFLOPS))
	flags.Func("compute-limit", "never use more than `PERCENT` of its time (default no limit)",
		percentInto(&request.ComputeLimitPercent))
	flags.Func("qos", "set the `LEVEL` of urgency: low, medium, high or critical (default medium)",
		func(text string) error {
			return request.QoS.UnmarshalText([]byte(text))
		})
	selectorFlags(cmd, &request.Selector)
}

func countInto(count *int) func(string) error {
	return func(text string) (err error) {
		*count, err = strconv.Atoi(text)
		if err != nil || *count < 1 {
			return errors.New("it must be a whole number, at least 1")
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
