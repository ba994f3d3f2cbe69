//go:build compat

package compat

import (
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// TestRemoteProtocol runs a released client against the current worker, and the other way round.
func TestRemoteProtocol(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		for name, pair := range map[string]struct{ client, worker build }{
			"released-client": {released, current},
			"released-worker": {current, released},
		} {
			t.Run(name, func(t *testing.T) {
				h := newHost(t)
				h.start(t, pair.worker)
				worker, prorata := h.startWorker(t, pair.worker), pair.client.Program("prorata")

				// cuda-exercise checks every byte that comes back, and fails on any error.
				output(t, worker.Client(prorata, released.sample("cuda-exercise")))
				text := output(t, worker.Client(prorata, released.Probe(), "info", "nvml=0", "take=2GiB", "take=2GiB"))
				steps := assertResults(t, text, testbed.Success, testbed.Success, testbed.Success, testbed.OutOfMemory)
				for _, step := range steps[:2] {
					if step.Number("total") != 4*gib {
						t.Errorf("the client does not see the worker's limit of 4 GiB: %v", step)
					}
				}
			})
		}
	})
}

// TestRemoteCallThatAReleasedWorkerLacks asks it for virtual memory, which came in revision 1.
func TestRemoteCallThatAReleasedWorkerLacks(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		h := newHost(t)
		h.start(t, released)
		client := h.startWorker(t, released).Client(current.Program("prorata"), current.Probe(),
			"way=handle", "take=2MiB", "info")
		var stderr strings.Builder
		client.Stderr = &stderr
		text, err := client.Output()
		if err != nil {
			t.Fatal(err, stderr.String())
		}
		const notSupported = 801
		assertResults(t, text, testbed.Success, notSupported, testbed.Success)
		if !strings.Contains(stderr.String(), "is too old for this application") {
			t.Errorf("the client does not say why it failed: %s", stderr.String())
		}
	})
}

// assertResults checks the result of each step in cuda-probe's output, and returns the steps.
func assertResults(t *testing.T, text []byte, want ...int64) []testbed.Step {
	t.Helper()
	steps := testbed.ParseSteps(string(text))
	if !slices.EqualFunc(steps, want, func(step testbed.Step, result int64) bool { return step.Result() == result }) {
		t.Fatalf("want the results %v from cuda-probe, which printed:\n%s", want, text)
	}
	return steps
}
