package must

import (
	"fmt"
	"strings"
	"testing"
)

const (
	// steadyRun is how many measurements in a row must pass.
	steadyRun = 3
	// maxMeasurements leaves time to settle, but too few tries for a lucky run to be likely.
	maxMeasurements = 20
)

// Steadily takes measurements back to back until several in a row have passed. It is for a rate that is measured over
// a window of time, which [Eventually] would accept as soon as it passed through the right value by chance.
func Steadily(t testing.TB, measure func() error) {
	t.Helper()
	NoError(t, awaitSteady(measure))
}

func awaitSteady(measure func() error) error {
	var history strings.Builder
	passed := 0
	for range maxMeasurements {
		if err := measure(); err != nil {
			passed = 0
			fmt.Fprintf(&history, "\n%v", err)
			continue
		}
		passed++
		if passed == steadyRun {
			return nil
		}
		history.WriteString("\nas wanted")
	}
	return fmt.Errorf("no %d measurements in a row of %d were as wanted:%s", steadyRun, maxMeasurements, &history)
}
