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

func workerControlCommands() []*cobra.Command {
	var asJSON bool
	clients := controlCommand("clients", "List a worker's clients",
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
	drain := controlCommand("drain", "Refuse new clients, and wait for the present ones to leave",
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
	drain.Flags().DurationVar(&grace, "grace", time.Minute, "disconnect those that are left after this `TIME`")

	resume := controlCommand("resume", "Admit clients again after a drain",
		func(cmd *cobra.Command, control worker.Control) error {
			return control.Resume(cmd.Context())
		})
	return []*cobra.Command{clients, drain, resume}
}

func controlCommand(name, short string, run func(*cobra.Command, worker.Control) error) *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   name + " -s DIR",
		Short: short,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dir == "" {
				return errors.New("give -s the folder that the worker was started with")
			}
			return run(cmd, worker.Control(dir))
		},
	}
	cmd.Flags().StringVarP(&dir, "socket-dir", "s", "", "the `DIR` of the worker's control socket")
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
		page.Row("The worker is draining; `prorata worker resume` ends that.")
	}
	return &page
}
