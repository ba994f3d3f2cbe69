package stub

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// These are the questions that gpu-check puts to a real driver, and the answers that it compares the driver's with.
func TestSimAnswersTheQuestionsOfStrictMemory(t *testing.T) {
	t.Parallel()
	const illegalAddress, alreadyEnabled, notEnabled, readWrite = 700, 704, 705, 3
	h := rig.NewHost(t, "")
	run := func(program string, args ...string) string {
		program = filepath.Join(filepath.Dir(h.Tree.Probe()), program)
		args = append([]string{"sim", "run", "h100:2,strict-memory", "--", program}, args...)
		return must.Succeed(t, h.Prorata(args...))
	}

	// Answers that need a kernel to be still running are left out, since a loaded host may outlast the kernel.
	output := run("cuda-conformance")
	for question, answer := range map[string]int{
		"~byte-of-fresh-memory": 0xa5, "pageable-source-is-read-at-the-call": 1, "copy-to-pageable-memory-waits": 1,
		"byte-that-a-finished-graph-has-written": 3, "free-waits": 1, "byte-copied-before-an-async-free": 4,
		"~copy-over-two-registrations-waits": 1, "~unregister-waits": 1, "register-again-after-its-context": 0,
		"access-to-a-new-mapping": 0, "access-once-it-is-set": readWrite,
	} {
		must.Contain(t, output, fmt.Sprintf("\n%s %d\n", question, answer))
	}

	for experiment, answers := range map[string]map[string]int{
		"vmm-questions":   {"new-chunks-are-zero": 0, "free-waits-for-work": 1, "outlives-its-context": 1},
		"drain-questions": {"first-stream-after-the-event": 0, "green-stream-after-the-event": 0},
		"access-question": {"withdraw-access-under-queued-work": 0},
		"peer-questions": {
			"owners-access-after-the-peers-is-set": readWrite, "write-to-a-mapping-with-access": 0,
			"disable-before-enabling": notEnabled, "enable-twice": alreadyEnabled, "write-to-plain-memory": 0,
			"write-to-a-mapping-without-access": illegalAddress,
		},
	} {
		output := run("cuda-experiment", experiment)
		for question, answer := range answers {
			must.Contain(t, output, fmt.Sprintf("question=%s value=%d ", question, answer))
		}
	}
}
