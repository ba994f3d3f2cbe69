package main

import (
	"errors"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/simroot"
)

const simHelp = `Run commands on simulated GPUs and NPUs, inject faults into them, and inspect them. The
simulator replaces the vendor's driver libraries, so you can try and test prorata on a
machine with no GPU. To share simulated devices, start the hypervisor with --sim.
See docs/reference/simulator.md.`

const simRootHelp = `ROOT is the simulator's directory: the --root of "prorata sim run", or the sim directory
in the --state-dir of a hypervisor that was started with --sim.`

const simRunHelp = `Run a command on simulated devices, with no hypervisor and no limits.

SPEC is a comma-separated list of MODEL:COUNT, such as h100:2, 910b3:8, or
a100/3g+2g+1g:1 for a GPU with three MIG instances. A suffix such as @12.8 sets the
driver's CUDA version. The list may also have options, as in
h100:2,strict-memory,memory=1GiB; see docs/reference/simulator.md.`

const simFaultHelp = `Inject a fault into a simulated device, or clear it. DEVICE is a GPU's index, a label
such as npu0, or a UUID.

` + simRootHelp + `

Faults of a GPU:
  xid N                report the XID error N; 48, 94 and 95 also count as ECC errors
  lost                 fall off the bus
  hang                 stop responding
  recovery ACTION      set the driver's recovery action: none, reset, reboot, drain-p2p,
                       drain-and-reset, or unsupported as on an older driver
  ecc KIND             count one ECC error: corrected or uncorrected
  remap STATE          record a row remapping: pending or failed
  compute-mode MODE    set the compute mode: default, exclusive or prohibited
  fabric-manager STATE set the host's fabric manager to stopped or running
  late-free            keep memory taken for 200 ms after it is freed or its process dies
  refuse-pinning       make cuMemHostRegister fail
  fail-copies in|out   fail the copies of over 1 MiB from the host (in) or to it (out)
  reset                reset the GPU, which fails while a process has it open
  clear                become healthy again
  pids MODE            set how NVML names processes, for all GPUs: host (by the host's PID), own (by the
                       PID in their own namespace), mixed (own in process lists, host in utilization
                       samples), or thread (in process lists, by the thread that called cuInit)

Faults of an NPU, of which an alarm, lost, hang, create and destroy replace one another:
  ` + npuFaults

const simStatusHelp = `Print the simulator's own record of each device's memory, busy time and vNPUs, as JSON.
Compare it with "prorata status" to check prorata's accounting.

` + simRootHelp

func simCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "sim",
		Short:   "Run commands on simulated GPUs and NPUs, and inject faults",
		Long:    simHelp,
		Example: "  prorata sim run h100:2 -- nvidia-smi",
	}
	// Without these, an unknown subcommand would print the help and succeed.
	cmd.Args = noArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(simRunCommand(), simFaultCommand(), simStatusCommand())
	return cmd
}

func simRunCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:     "run [--root ROOT] SPEC -- CMD [ARG...]",
		Short:   "Run a command on simulated devices, with no limits",
		Long:    simRunHelp,
		Example: "  prorata sim run h100:2 -- nvidia-smi\n  prorata sim run 910b3:8 -- npu-smi info",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 || cmd.ArgsLenAtDash() > 1 || cmd.ArgsLenAtDash() == 0 {
				return errors.New("expected one SPEC and a command, as in: prorata sim run h100:2 -- nvidia-smi")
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
	cmd.Flags().StringVar(&dir, "root", "",
		"keep the simulator in the directory `ROOT`, to share it with other commands (default a temporary directory)")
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
		Use:   "fault ROOT DEVICE FAULT [VALUE...]",
		Short: "Inject a fault into a simulated device, or clear it",
		Long:  simFaultHelp,
		Example: "  prorata sim fault /tmp/prorata/state/sim 0 xid 79\n" +
			"  prorata sim fault /tmp/prorata/state/sim 0 clear",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 3 || len(args) > 5 {
				return usageErrorf(cmd, "expected ROOT, DEVICE and a fault, but got %d argument(s)", len(args))
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error {
			root := simroot.Root(args[0])
			device := args[1]
			if isNPU(root, device) {
				return failNPU(root, device, args[2:])
			}
			return failGPU(root, device, args[2:])
		},
	}
}

func simStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status ROOT",
		Short:   "Print the simulator's own record of memory, busy time and vNPUs",
		Long:    simStatusHelp,
		Example: "  prorata sim status /tmp/prorata/state/sim",
		Args:    oneArg("the simulator's directory"),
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
	cmd.Flags().Bool("json", true, "print JSON, which is the only format")
	return cmd
}
