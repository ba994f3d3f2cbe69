package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/simroot"
)

func simCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sim",
		Short: "Work with simulated GPUs and NPUs",
		Long: "Work with simulated GPUs and NPUs.\n\n" +
			"SPEC is model:count, comma-separated, such as h100:2, 910b3:8, or a100/3g+2g+1g:1 for MIG.\n" +
			"A suffix such as @12.8 sets the driver's CUDA version.\n" +
			"ROOT is a simulator's folder: the --root of `sim run`, or sim in a hypervisor's state folder.",
	}
	// Without these, an unknown subcommand would print the help and succeed.
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(simRunCommand(), simFaultCommand(), simStatusCommand())
	return cmd
}

func simRunCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "run [--root ROOT] SPEC -- CMD [ARG...]",
		Short: "Run a command on simulated devices, with no limits",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 || cmd.ArgsLenAtDash() > 1 || cmd.ArgsLenAtDash() == 0 {
				return errors.New("give a spec and a command, as in: prorata sim run h100:2 -- nvidia-smi")
			}
			if dir == "" {
				var err error
				dir, err = temporaryDir()
				if err != nil {
					return err
				}
			}
			root, err := createSimulator(dir, args[0])
			if err != nil {
				return err
			}
			return execCommand(args[1:], root.Edits().Environ(os.Environ()))
		},
		DisableFlagsInUseLine: true,
	}
	cmd.Flags().StringVar(&dir, "root", "", "keep the simulator in the folder `ROOT`, to share it with other commands")
	return cmd
}

// temporaryDir creates a directory that is removed once this process, the command that it execs, and their children
// have exited. A background shell waits for EOF on a pipe that they all hold open.
func temporaryDir() (string, error) {
	dir, err := os.MkdirTemp("", "prorata-sim-")
	if err != nil {
		return "", err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return "", err
	}
	// The outer shell exits at once, so that the command finds no child that it did not start.
	cleaner := exec.Command("/bin/sh", "-c", `(read -r _ <&3; rm -rf -- "$0") &`, dir)
	cleaner.ExtraFiles = []*os.File{reader}
	cleaner.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cleaner.Run(); err != nil {
		return "", errors.Join(err, os.Remove(dir))
	}
	// Unlike the original, this copy stays open across exec.
	_, err = unix.FcntlInt(writer.Fd(), unix.F_DUPFD, 100)
	return dir, errors.Join(err, reader.Close(), writer.Close(), os.Chmod(dir, 0o755))
}

func simFaultCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "fault ROOT DEVICE (xid N | lost | hang | clear | pids host|own|mixed)",
		Short: "Make a simulated device fail, or mend it",
		Long: "Make a simulated device fail, or mend it. DEVICE is a card's index, or a UUID.\n\n" +
			"pids sets the namespace of the pids that NVML reports, for all devices: the host's, each process's\n" +
			"own, or its own in process lists and the host's in utilisation samples.\n\n" +
			"An NPU is named as npu0, and each of its faults replaces the last:\n  " + npuFaults,
		Args: cobra.RangeArgs(3, 4),
		RunE: func(_ *cobra.Command, args []string) error {
			root := simroot.Root(args[0])
			device := args[1]
			if isNPU(root, device) {
				return failNPU(root, device, args[2:])
			}
			if args[2] == "xid" && len(args) == 4 {
				xid, err := strconv.ParseUint(args[3], 10, 32)
				if err != nil {
					return fmt.Errorf("an XID is a number such as 79, and not %q", args[3])
				}
				return root.RaiseXID(device, uint32(xid))
			}
			if args[2] == "pids" && len(args) == 4 {
				modes := map[string]simroot.PIDs{
					"host":  simroot.HostPIDs,
					"own":   simroot.OwnPIDs,
					"mixed": simroot.MixedPIDs,
				}
				pids, ok := modes[args[3]]
				if !ok {
					return fmt.Errorf("pids are host, own or mixed, and not %q", args[3])
				}
				return root.SetPIDs(pids)
			}
			faults := map[string]simroot.Fault{
				"lost":  simroot.Lost,
				"hang":  simroot.Hung,
				"clear": simroot.Healthy,
			}
			fault, ok := faults[args[2]]
			if !ok || len(args) == 4 {
				return errors.New("the faults are: xid N, lost, hang, clear, pids host|own|mixed")
			}
			return root.SetFault(device, fault)
		},
	}
}

func simStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status ROOT",
		Short: "Print the simulator's own account of memory, busy time and vNPUs, as JSON",
		Args:  cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			devices, err := simroot.Root(args[0]).Devices()
			output := map[string]any{"devices": devices}
			if npus, _ := simroot.Root(args[0]).NPUs(); len(npus) > 0 {
				output["npus"] = npus
			} else if err != nil {
				return err
			}
			return report.JSON(os.Stdout, output)
		},
	}
	cmd.Flags().Bool("json", true, "print JSON, as it always does")
	return cmd
}
