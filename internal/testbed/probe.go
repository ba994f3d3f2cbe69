package testbed

import (
	"strconv"
	"strings"
)

// Results of CUDA, as cuda-probe prints them.
const (
	Success     = 0
	OutOfMemory = 2
	NoDevice    = 100
)

// Step is one line of cuda-probe's output: its key=value pairs, with the step's name under "step".
type Step map[string]string

// ParseSteps picks cuda-probe's lines out of some output.
func ParseSteps(output string) []Step {
	var steps []Step
	for line := range strings.Lines(output) {
		if !strings.Contains(line, " result=") || !strings.HasSuffix(line, "\n") {
			continue
		}
		fields := strings.Fields(line)
		step := Step{"step": fields[0]}
		for _, field := range fields[1:] {
			key, value, _ := strings.Cut(field, "=")
			step[key] = value
		}
		steps = append(steps, step)
	}
	return steps
}

// Number returns a value as a number, or -1 if it is missing.
func (s Step) Number(key string) int64 {
	number, err := strconv.ParseInt(s[key], 10, 64)
	if err != nil {
		return -1
	}
	return number
}

// Result returns the step's error code.
func (s Step) Result() int64 { return s.Number("result") }
