package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// maxLogBytes is how much of the end of each log is kept.
const maxLogBytes = 32 << 10

type result string

const (
	resultPass result = "pass"
	resultFail result = "FAIL"
	resultSkip result = "skip"
	resultInfo result = "info"
	// Only the file of a run that was killed still has these two.
	resultRunning result = "running"
	resultPending result = "pending"
)

type outcome struct {
	Result  result  `json:"result"`
	Detail  string  `json:"detail,omitempty"`
	Seconds float64 `json:"seconds"`
}

// measurement is one raw figure or one line of a program's output. Its "case" says what was run.
type measurement map[string]any

type checkResults struct {
	Name string `json:"name"`
	outcome
	// Fallback says which program ran in place of PyTorch, and why.
	Fallback     string            `json:"stand_in,omitempty"`
	Measurements []measurement     `json:"measurements,omitempty"`
	Logs         map[string]string `json:"logs,omitempty"`
}

// groupResults is the format of GROUP.json, which docs/internals/gpu-check.md describes.
type groupResults struct {
	Group         string         `json:"group"`
	Version       string         `json:"prorata_version"`
	Started       time.Time      `json:"started"`
	Finished      time.Time      `json:"finished,omitzero"`
	BudgetSeconds float64        `json:"budget_seconds"`
	SpanSeconds   float64        `json:"span_seconds"`
	Simulated     bool           `json:"simulated"`
	GPU           device.Device  `json:"gpu"`
	Host          hostFacts      `json:"host"`
	Checks        []checkResults `json:"checks"`
}

// resultsFile is rewritten at every change, so that a run that is killed keeps what it has measured.
type resultsFile struct {
	path string

	mu      sync.Mutex
	results groupResults
}

func newResultsFile(s *session, g group) (*resultsFile, error) {
	f := &resultsFile{path: filepath.Join(s.outDir, g.name+".json")}
	err := f.update(func(results *groupResults) {
		*results = groupResults{
			Group: g.name, Version: install.Version, Started: time.Now().UTC(),
			BudgetSeconds: s.budget.Seconds(), SpanSeconds: s.span.Seconds(),
			Simulated: s.simulated, GPU: s.gpu.Device, Host: s.facts,
		}
		for _, c := range g.checks {
			results.Checks = append(results.Checks, checkResults{Name: c.name, outcome: outcome{Result: resultPending}})
		}
	})
	return f, err
}

func (f *resultsFile) update(change func(*groupResults)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.results)
	if err := f.write(); err != nil {
		return fmt.Errorf("save the results: %w", err)
	}
	return nil
}

// write does not sync the file, which would disturb the timings.
func (f *resultsFile) write() error {
	data, err := json.MarshalIndent(f.results, "", " ")
	if err != nil {
		return err
	}
	temporary := f.path + ".new"
	if err := os.WriteFile(temporary, append(data, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(temporary, f.path)
}

func (f *resultsFile) begin(index int) recorder {
	r := recorder{f, index}
	r.update(func(c *checkResults) { c.Result = resultRunning })
	return r
}

func (f *resultsFile) finish() error {
	return f.update(func(results *groupResults) { results.Finished = time.Now().UTC() })
}

// recorder adds to the results of one check.
type recorder struct {
	file  *resultsFile
	index int
}

func (r recorder) update(change func(*checkResults)) {
	// A failed write does not stop a check. The next write includes its data, and finish reports the last error.
	_ = r.file.update(func(results *groupResults) { change(&results.Checks[r.index]) })
}

func (r recorder) record(label string, m measurement) {
	m["case"] = label
	r.update(func(c *checkResults) { c.Measurements = append(c.Measurements, m) })
}

// recordSteps records lines in cuda-probe's format. Numbers and lists of numbers are stored as JSON numbers.
func (r recorder) recordSteps(label string, steps ...testbed.Step) {
	if len(steps) == 0 {
		return
	}
	r.update(func(c *checkResults) {
		for _, step := range steps {
			m := measurement{"case": label}
			for key, text := range step {
				switch values := numbers(text); len(values) {
				case 0:
					m[key] = text
				case 1:
					m[key] = values[0]
				default:
					m[key] = values
				}
			}
			c.Measurements = append(c.Measurements, m)
		}
	})
}

// numbers parses a comma-separated list, and returns nil for any other text.
func numbers(text string) (values []int64) {
	for item := range strings.SplitSeq(text, ",") {
		value, err := strconv.ParseInt(item, 10, 64)
		if err != nil {
			return nil
		}
		values = append(values, value)
	}
	return values
}

func (r recorder) recordLog(name, text string) {
	if text == "" {
		return
	}
	r.update(func(c *checkResults) {
		if c.Logs == nil {
			c.Logs = map[string]string{}
		}
		c.Logs[name] = tail(c.Logs[name]+text, maxLogBytes)
	})
}

func (r recorder) recordFallback(note string) {
	r.update(func(c *checkResults) { c.Fallback = note })
}

// end records the outcome, and returns it with any fallback named in its detail.
func (r recorder) end(o outcome) outcome {
	r.update(func(c *checkResults) {
		if c.Fallback != "" {
			o.Detail += " [" + c.Fallback + "]"
		}
		c.outcome = o
	})
	return o
}

func tail(text string, bytes int) string { return text[max(len(text)-bytes, 0):] }

// lastLine returns the last line of a text, where a Python traceback and most other errors state the cause.
func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return tail(text[strings.LastIndexByte(text, '\n')+1:], 300)
}
