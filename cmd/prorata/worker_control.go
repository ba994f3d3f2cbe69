package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/worker"
)

const workerClientsHelp = `List the clients that are connected to a running worker, with each one's address,
program, number of CUDA calls and use of the worker's host memory.`

const workerDrainHelp = `Make a running worker reject new clients, and wait for its current clients to
disconnect. Any that remain after --grace are disconnected. The worker rejects clients
until "prorata worker resume".`

const workerResumeHelp = `Make a worker accept new clients again, after "prorata worker drain".`

func workerControlCommands() []*cobra.Command {
	var asJSON bool
	clients := controlCommand("clients", "List a worker's connected clients", workerClientsHelp,
		func(cmd *cobra.Command, control worker.Control) error {
			status, err := control.Status(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, status)
			}
			return clientsPage(status).Write(os.Stdout)
		})
	clients.Flags().BoolVar(&asJSON, "json", false, "print JSON")

	var grace time.Duration
	drain := controlCommand("drain", "Reject new clients, and wait for current ones to disconnect", workerDrainHelp,
		func(cmd *cobra.Command, control worker.Control) error {
			ended, err := control.Drain(cmd.Context(), grace)
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, map[string]any{"disconnected": ended})
			}
			_, err = fmt.Printf("The worker is drained. Clients that had to be disconnected: %d\n", ended)
			return err
		})
	drain.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	drain.Flags().DurationVar(&grace, "grace", time.Minute, "disconnect the remaining clients after `DURATION`")

	resume := controlCommand("resume", "Accept new clients again after a drain", workerResumeHelp,
		func(cmd *cobra.Command, control worker.Control) error {
			return control.Resume(cmd.Context())
		})
	return []*cobra.Command{clients, drain, resume}
}

func controlCommand(name, short, long string, run func(*cobra.Command, worker.Control) error) *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:     name + " -s DIR",
		Short:   short,
		Long:    long + "\n\nThe worker must have been started with -s DIR. Run this as the worker's user.",
		Example: "  prorata worker " + name + " -s /run/prorata/worker",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dir == "" {
				return errors.New("--socket-dir is required: give the directory that the worker was started with")
			}
			return run(cmd, worker.Control(dir))
		},
	}
	cmd.Flags().StringVarP(&dir, "socket-dir", "s", "", "`DIR` that holds the worker's control socket (required)")
	return cmd
}

func clientsPage(status worker.Status) *report.Page {
	var page report.Page
	page.Row("CLIENT", "FROM", "PROGRAM", "PID", "LIBRARY", "AGE", "THREADS", "CALLS", "HOST MEMORY", "WORKER PID")
	for _, c := range status.Clients {
		page.Row(c.ID, c.Address, c.Program, c.PID, c.Library, time.Since(c.Since).Round(time.Second),
			c.Threads, c.Calls, bytesize.Format(c.HostBytes), c.WorkerPID)
	}
	if status.Draining {
		page.Row()
		page.Row(`The worker is draining. Run "prorata worker resume" to accept new clients again.`)
	}
	return &page
}
