package testbed

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Worker is a running `prorata worker`.
type Worker struct {
	*Daemon
	Address, Token string
}

var listening = regexp.MustCompile(`the worker listens on (\S+)\n`)

// StartWorker starts a command that becomes a worker, with its log in dir, and waits until it listens.
func StartWorker(ctx context.Context, cmd *exec.Cmd, dir, token string) (*Worker, error) {
	log, err := os.CreateTemp(dir, "worker-*.log")
	if err != nil {
		return nil, err
	}
	if err := log.Close(); err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, "PRORATA_TOKEN="+token)
	w := &Worker{Token: token}
	w.Daemon, err = StartDaemon(cmd, log.Name())
	if err != nil {
		return nil, err
	}
	return w, w.awaitReady(ctx, 200*time.Millisecond, func() error {
		match := listening.FindStringSubmatch(w.Log())
		if match == nil {
			return errors.New("it does not listen")
		}
		w.Address = match[1]
		return nil
	})
}

// Client returns a command that the prorata program runs on the worker's GPU.
func (w *Worker) Client(prorata string, command ...string) *exec.Cmd {
	cmd := exec.Command(prorata, append([]string{"run", "--remote", w.Address, "--"}, command...)...)
	// The host's own selection would be taken as one among the worker's GPUs.
	cmd.Env = slices.DeleteFunc(Environ("PRORATA_TOKEN="+w.Token), func(entry string) bool {
		return strings.HasPrefix(entry, "CUDA_VISIBLE_DEVICES=")
	})
	return cmd
}
